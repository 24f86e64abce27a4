name: pulsepack conformance
description: Tests an implementation of pulsepack through its adapter, on Linux or macOS.

inputs:
  adapter:
    description: The command that starts the adapter.
    required: true
  profile:
    description: The profiles to run, with commas between them.
    default: writer
  features:
    description: The named features that the adapter implements, with commas between them. If empty, the adapter says.
    default: ""
  quick:
    description: Whether to leave out the large cases, true or false.
    default: "false"
  jobs:
    description: How many cases to run at once. If empty, the runner chooses.
    default: ""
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
        "$RUNNER_TEMP/pulsepack-venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    # Inputs go through the environment, so that the shell never reads them as code.
    - shell: bash
      env:
        PULSEPACK_ADAPTER: ${{ inputs.adapter }}
        PULSEPACK_PROFILE: ${{ inputs.profile }}
        PULSEPACK_FEATURES: ${{ inputs.features }}
        PULSEPACK_QUICK: ${{ inputs.quick }}
        PULSEPACK_JOBS: ${{ inputs.jobs }}
        PULSEPACK_KNOWN: ${{ inputs.known-failures }}
        PULSEPACK_RANDOM: ${{ inputs.random }}
        PULSEPACK_REPORTS: ${{ inputs.reports }}
      run: |
        case $PULSEPACK_QUICK in
          true | True | TRUE) quick=--quick ;;
          false | False | FALSE | "") quick= ;;
          *) echo "::error::The input quick has to be true or false." && exit 2 ;;
        esac
        "$RUNNER_TEMP/pulsepack-venv/bin/pulsepack-conformance" $quick \
          --adapter="$PULSEPACK_ADAPTER" --profile="$PULSEPACK_PROFILE" --random="$PULSEPACK_RANDOM" \
          ${PULSEPACK_FEATURES:+"--features=$PULSEPACK_FEATURES"} ${PULSEPACK_JOBS:+"--jobs=$PULSEPACK_JOBS"} \
          ${PULSEPACK_KNOWN:+"--known-failures=$PULSEPACK_KNOWN"} \
          --json="$PULSEPACK_REPORTS/report.json" --junit="$PULSEPACK_REPORTS/junit.xml"
