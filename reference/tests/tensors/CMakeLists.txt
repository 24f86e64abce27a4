pulsepack_test(tensors pulsepack_all)
