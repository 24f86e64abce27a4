"""Who signs a request. Each case's identity is the one that botocore 1.45 takes.

Where botocore is installed, the cases are put to it too. A role's keys are named SIGNER-ROLE.
"""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass, field

import pytest
from cli_support import EXIT_CODES
from cloud_support import Mock, error, temporary_keys


@dataclass
class Case:
    """`signer` is None for an error. `refusal` is in our error, if botocore has a source that we lack."""

    signer: str | None
    variables: dict = field(default_factory=dict)
    config: str = ""
    credentials: str = ""
    boto: str = ""
    in_url: str = ""
    refusal: str = ""
    token: str | None = None


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = s\n"


def role(name, source=None, setting="source_profile"):
    return f"role_arn = arn:aws:iam::111111111111:role/{name}\n" + (
        f"{setting} = {source}\n" if source else ""
    )


ENV_KEYS = {"AWS_ACCESS_KEY_ID": "env", "AWS_SECRET_ACCESS_KEY": "s"}
POD = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "arn:aws:iam::111111111111:role/pod"}
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "MOCK/container"}
WORK = {"AWS_PROFILE": "work"}
NO_INSTANCE = {"AWS_EC2_METADATA_DISABLED": "true"}
WEB = role("own") + "web_identity_token_file = token\n"
PROCESS = "credential_process = cat process.json\n"
SSO = "sso_start_url = https://sso.invalid\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = r\n"
LOGIN = "login_session = arn:aws:iam::111111111111:user/me\n"
TWO = f"[default]\n{keys('default')}[work]\n{keys('work')}"


def instance(kind, **variables):
    return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"MOCK/{kind}/", **variables}


# Unless a case says otherwise, the machine has a role. So a source that is skipped shows as "instance".
CASES = {
    "nothing else": Case("instance"),
    "container before instance": Case("container", CONTAINER),
    "empty container": Case(None, {"AWS_CONTAINER_CREDENTIALS_FULL_URI": ""}),
    "profile before container": Case("default", CONTAINER, credentials=TWO),
    "keys before profile": Case("env", ENV_KEYS | WORK, credentials=TWO),
    "keys before role": Case("env", ENV_KEYS | POD, "[default]\n" + role("a", "work"), TWO),
    "half the keys": Case(None, {"AWS_ACCESS_KEY_ID": "env"}),
    "old token first": Case(
        "env", ENV_KEYS | {"AWS_SECURITY_TOKEN": "a", "AWS_SESSION_TOKEN": "b"}, token="a"
    ),
    "url before keys": Case("work", ENV_KEYS | POD, credentials=TWO, in_url="work"),
    "default profile variable": Case("work", {"AWS_DEFAULT_PROFILE": "work"}, credentials=TWO),
    "both profile variables": Case("default", WORK | {"AWS_DEFAULT_PROFILE": "default"}, credentials=TWO),
    "empty profile variable": Case(None, {"AWS_PROFILE": ""}, credentials=TWO),
    "absent profile": Case(None, WORK | ENV_KEYS),
    "absent default profile": Case(None, {"AWS_PROFILE": "default"}),
    "bare profile": Case("instance", WORK, "[profile work]\noutput = json\n"),
    "bare profile and no role": Case(None, WORK | NO_INSTANCE, "[profile work]\noutput = json\n"),
    "role before pod": Case("web-own-a", POD, f"[default]\n{role('a', 'p')}[profile p]\n{WEB}"),
    "source ignores pod": Case("work-a", POD, "[default]\n" + role("a", "work"), TWO),
    "pod before keys": Case("web-pod", POD | WORK, credentials=TWO),
    "pod before profile": Case("web-pod", POD, "[default]\n" + WEB),
    "role from variable": Case("web-pod", {"AWS_ROLE_ARN": POD["AWS_ROLE_ARN"]}, "[default]\n" + WEB),
    "role from profile": Case("web-own", {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "[default]\n" + WEB),
    "url ignores pod": Case("web-own", POD, "[profile p]\n" + WEB, in_url="p"),
    "token without role": Case(None, {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}),
    "web identity before keys": Case("web-own", {}, "[default]\n" + WEB, TWO),
    "role without source": Case(None, {}, "[default]\n" + role("a"), TWO),
    "empty role": Case(None, {}, "[default]\nrole_arn =\n", TWO),
    "own source": Case("default-a", {}, "[default]\n" + role("a", "default"), TWO),
    "source keys before its role": Case(
        "work-a", {}, f"[default]\n{role('a', 'work')}[profile work]\n{role('b', 'default')}", TWO
    ),
    "circle through keys": Case(
        None, {}, f"[default]\n{role('a', 'p')}[profile p]\n{role('b', 'default')}", TWO
    ),
    "bare source": Case(None, {}, f"[default]\n{role('a', 'p')}[profile p]\noutput = json\n"),
    "process as source": Case(
        "process-a", {}, f"[default]\n{role('a', 'p')}[profile p]\n{PROCESS}{keys('p')}"
    ),
    "keys as source": Case(
        "env-a", ENV_KEYS, "[profile p]\n" + role("a", "Environment", "credential_source"), in_url="p"
    ),
    "container as source": Case(
        "container-a", CONTAINER, "[default]\n" + role("a", "EcsContainer", "credential_source")
    ),
    "instance as source": Case(
        "instance-a", {}, "[default]\n" + role("a", "Ec2InstanceMetadata", "credential_source")
    ),
    "misspelt source": Case(None, {}, "[default]\n" + role("a", "ec2instancemetadata", "credential_source")),
    "credentials file before process": Case("default", {}, "[default]\n" + PROCESS, TWO),
    "process before config file": Case("process", {}, "[default]\n" + keys("config") + PROCESS),
    "process on two lines": Case("process", {}, "[default]\ncredential_process = cat\n  process.json\n"),
    "empty process": Case(None, {}, "[default]\ncredential_process =\n"),
    "files are not mixed": Case("default", {}, "[default]\naws_session_token = other\n", TWO, token=""),
    "keys in two files": Case(
        None, {}, "[default]\naws_secret_access_key = s\n", "[default]\naws_access_key_id = a\n"
    ),
    "title without profile": Case("work", WORK, "[work]\n" + role("a", "default"), TWO),
    "only a title without profile": Case(None, WORK, "[work]\n" + keys("work")),
    "title with spaces": Case("instance", credentials="[ default ]\n" + keys("default")),
    "last default": Case("last", {}, f"[profile default]\n{keys('first')}[default]\n{keys('last')}"),
    "last profile default": Case("last", {}, f"[default]\n{keys('first')}[profile default]\n{keys('last')}"),
    "inherited keys": Case("all", WORK, credentials=f"[DEFAULT]\n{keys('all')}[work]\n"),
    "repeated section": Case(None, credentials=TWO + TWO),
    "repeated setting": Case(None, credentials=TWO + keys("again")),
    "indented keys": Case(
        "instance", {}, "[default]\noutput = json\n aws_access_key_id = a\n aws_secret_access_key = s\n"
    ),
    "empty path": Case("instance", {"AWS_SHARED_CREDENTIALS_FILE": ""}, credentials=TWO),
    "variable in path": Case(
        "default",
        {"AWS_SHARED_CREDENTIALS_FILE": "$HOME/.aws/credentials"},
        credentials=TWO,
        refusal="write its path out",
    ),
    "sign-on before keys": Case(None, {}, "[default]\n" + SSO, TWO, refusal="single sign-on"),
    "sign-on as source": Case(
        None, {}, f"[default]\n{role('a', 'p')}[profile p]\n{SSO}", refusal="export-credentials"
    ),
    "login before process": Case(None, {}, "[default]\n" + LOGIN + PROCESS, refusal="login_session"),
    "keys before login": Case("default", {}, "[default]\n" + LOGIN, TWO),
    "boto 2": Case("boto", boto="[Credentials]\n" + keys("boto"), refusal="boto 2"),
    "gsutil": Case("instance", boto="[Credentials]\ngs_access_key_id = g\n"),
    "EC2 tools": Case("tools", {"AWS_CREDENTIAL_FILE": "tools"}, refusal="AWS_CREDENTIAL_FILE"),
    "IMDSv1": Case("instance", instance("v1")),
    "IMDSv1 switched off": Case(None, instance("v1", AWS_EC2_METADATA_V1_DISABLED="true")),
    "instance after a blip": Case("instance", instance("blip", AWS_METADATA_SERVICE_NUM_ATTEMPTS="3")),
    "instance down": Case(None, instance("down")),
}

ASK_BOTOCORE = """
import sys, botocore.session
client = botocore.session.Session(profile=sys.argv[1] or None).create_client("s3")
client.get_object(Bucket="bucket", Key="run/chain")
"""


def token_service(request):
    made = temporary_keys(f"{request.access_key or 'web'}-{request.form['RoleArn'].partition('/')[2]}")
    made["SessionToken"] = made.pop("Token")
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in made.items())
    result = request.form["Action"] + "Result"
    return 200, f"<Response><{result}><Credentials>{fields}</Credentials></{result}></Response>"


def metadata_service(request, kind):
    if kind == "down" or (kind == "blip" and len(request.server.requests) < 3):
        return 503, ""
    if request.command == "PUT":
        return (405, "") if kind == "v1" else (200, "pass")
    if kind != "v1" and request.headers["x-aws-ec2-metadata-token"] != "pass":
        return 401, ""
    return 200, temporary_keys("instance") if request.route.endswith("/trainer") else "trainer"


def amazon(request):
    kind = request.route.split("/")[1]
    if request.command == "POST":
        return token_service(request)
    if kind == "container":
        return 200, temporary_keys("container")
    return error(404, "NoSuchKey") if kind == "bucket" else metadata_service(request, kind)


@pytest.fixture(scope="module")
def mock():
    with Mock(amazon) as server:
        yield server


@pytest.fixture(params=CASES)
def case(request, tmp_path, mock):
    case = CASES[request.param]
    files = {
        ".aws/config": case.config,
        ".aws/credentials": case.credentials,
        "boto": case.boto,
        "token": "a.web.token",
        "tools": "AWSAccessKeyId=tools\nAWSSecretKey=s\n",
        "process.json": '{"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"}',
    }
    (tmp_path / ".aws").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    mock.requests.clear()
    return case


@pytest.fixture
def environment(case, tmp_path, mock):
    variables = (
        {"AWS_ENDPOINT_URL": "MOCK", "AWS_DEFAULT_REGION": "us-east-1"} | instance("v2") | case.variables
    )
    usual = {"HOME": str(tmp_path), "BOTO_CONFIG": "boto", "PATH": os.defpath}
    sanitizers = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    return usual | sanitizers | {name: value.replace("MOCK", mock.url) for name, value in variables.items()}


def check_signer(mock, case, signer):
    reads = [request for request in mock.requests if request.route.startswith("/bucket")]
    assert {request.access_key for request in reads} == ({signer} if signer else set())
    if case.token is not None:
        assert {request.headers["x-amz-security-token"] or "" for request in reads} == {case.token}


def test_the_identity_is_botocores_or_there_is_an_error(cli, mock, case, environment):
    url = "s3://bucket/run" + (f"?profile={case.in_url}" if case.in_url else "")
    process = cli.start("log", url, "--retries", 2, env=environment)
    said = process.communicate(timeout=60)[1]
    signer = None if case.refusal else case.signer
    check_signer(mock, case, signer)
    classes = ["not_found"] if signer else ["usage", "unsupported", "denied", "unavailable"]
    assert process.returncode in [EXIT_CODES[name] for name in classes] and case.refusal in said, said


if importlib.util.find_spec("botocore"):

    def test_botocore_agrees(mock, case, environment, tmp_path):
        command = [sys.executable, "-c", ASK_BOTOCORE, case.in_url]
        subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=60)
        check_signer(mock, case, case.signer)
