# Tests an implementation of pulsepack: quickly on each change, and in full at night.
# Copy this file to .github/workflows/conformance.yml, and edit the two places marked CHANGE.
name: Conformance

on:
  push:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    env:
      # CHANGE: where the suite comes from. The path or URL of a wheel will do too.
      SUITE: "git+https://github.com/OWNER/pulsepack@vVERSION#subdirectory=conformance"
      # `reader` for an implementation that does not write, or a list such as `writer,http`.
      PROFILE: writer
      FULL: ${{ github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # It gets an environment of its own, which the adapter does not see.
      - name: Install the suite
        run: |
          python3 -m venv "$RUNNER_TEMP/suite"
          "$RUNNER_TEMP/suite/bin/pip" install --quiet "$SUITE"

      # CHANGE: the steps that build your adapter, as ./pulsepack-adapter.
      - name: Build the adapter
        run: go build -o pulsepack-adapter ./cmd/adapter

      - name: Quick run
        if: env.FULL != 'true'
        timeout-minutes: 20
        run: |
          "$RUNNER_TEMP/suite/bin/pulsepack-conformance" --adapter ./pulsepack-adapter --profile "$PROFILE" --quick \
            --json conformance-reports/report.json --junit conformance-reports/junit.xml

      - name: Full run
        if: env.FULL == 'true'
        timeout-minutes: 120
        run: |
          "$RUNNER_TEMP/suite/bin/pulsepack-conformance" --adapter ./pulsepack-adapter --profile "$PROFILE" --random 200 \
            --json conformance-reports/report.json --junit conformance-reports/junit.xml
          # The runner exits with 0 even if it had to leave cases out, as on a full disk.
          jq --exit-status .whole conformance-reports/report.json

      - name: Keep the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: conformance-reports
          path: conformance-reports/
