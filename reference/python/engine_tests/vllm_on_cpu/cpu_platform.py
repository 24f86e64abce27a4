"""A platform on which vLLM's CUDA wheel runs without a GPU. cpu_operations.py has its kernels."""

from vllm.platforms.cpu import CpuPlatform


class PlainCpu(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        """The wheel has none for a CPU."""

    @classmethod
    def get_cpu_architecture(cls):
        """For x86, vLLM would take the compiled kernels or Triton."""
        from vllm.platforms.interface import CpuArchEnum

        return CpuArchEnum.OTHER
