name: pulsepack conformance
description: Tests an implementation of pulsepack through its adapter, on Linux or macOS.

inputs:
  adapter:
    description: The command that starts the adapter.
    required: true
  profile:
    description: The last profile to run.
    default: writer
  known-failures:
    description: A file that lists the cases that have to fail.
    default: ""
  random:
    description: How many fresh cases to add to each profile that has them.
    default: "20"
  reports:
    description: The directory for report.json and junit.xml.
    default: pulsepack-conformance

runs:
  using: composite
  steps:
    # The runner gets a Python of its own, and the adapter keeps the job's.
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false
    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/pulsepack-venv"
        "$RUNNER_TEMP/pulsepack-venv/bin/pip" install --quiet -r "$GITHUB_ACTION_PATH/requirements.txt"
    # Inputs go through the environment, so that the shell never reads them as code.
    - shell: bash
      env:
        PULSEPACK_ADAPTER: ${{ inputs.adapter }}
        PULSEPACK_PROFILE: ${{ inputs.profile }}
        PULSEPACK_KNOWN: ${{ inputs.known-failures }}
        PULSEPACK_RANDOM: ${{ inputs.random }}
        PULSEPACK_REPORTS: ${{ inputs.reports }}
      run: |
        "$RUNNER_TEMP/pulsepack-venv/bin/python" "$GITHUB_ACTION_PATH/pulsepack-conformance" \
          --adapter="$PULSEPACK_ADAPTER" --profile="$PULSEPACK_PROFILE" --random="$PULSEPACK_RANDOM" \
          ${PULSEPACK_KNOWN:+"--known-failures=$PULSEPACK_KNOWN"} \
          --json="$PULSEPACK_REPORTS/report.json" --junit="$PULSEPACK_REPORTS/junit.xml"
