# Tests an implementation of pulsepack: quickly on each change, and in full at night.
# Copy this file to .gitlab-ci.yml, or include it there, and edit the two places marked CHANGE.
# GitLab keeps schedules outside the repository: add a nightly one under Build > Pipeline schedules.
conformance-quick:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" || $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 30 minutes
  variables:
    # CHANGE: where the suite comes from. The path or URL of a wheel will do too.
    SUITE: "git+https://github.com/OWNER/pulsepack@vVERSION#subdirectory=conformance"
    # `reader` for an implementation that does not write, or a list such as `writer,http`.
    PROFILE: writer
  # CHANGE: an image that is based on Debian 12 or later, and the line that builds your adapter, as ./pulsepack-adapter.
  image: golang:1
  before_script:
    - go build -o pulsepack-adapter ./cmd/adapter
    # The suite gets an environment of its own, which the adapter does not see.
    - apt-get -qq update
    - apt-get -qq install --no-install-recommends ca-certificates git jq python3-venv
    - /usr/bin/python3 -m venv /tmp/suite
    - /tmp/suite/bin/pip install --quiet "$SUITE"
  script:
    - |
      /tmp/suite/bin/pulsepack-conformance --adapter ./pulsepack-adapter --profile "$PROFILE" --quick \
        --json conformance-reports/report.json --junit conformance-reports/junit.xml
  artifacts:
    when: always
    paths: [conformance-reports/]
    reports:
      junit: conformance-reports/junit.xml

conformance-full:
  extends: conformance-quick
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  timeout: 150 minutes
  script:
    - |
      /tmp/suite/bin/pulsepack-conformance --adapter ./pulsepack-adapter --profile "$PROFILE" --random 200 \
        --json conformance-reports/report.json --junit conformance-reports/junit.xml
    # The runner exits with 0 even if it had to leave cases out, as on a full disk.
    - jq --exit-status .whole conformance-reports/report.json
