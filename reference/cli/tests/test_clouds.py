"""The quirks of storage services, their credentials and `check-store`, against mocks."""

import base64
import json
import os
import subprocess

import pytest
from cli_support import tree
from cloud_support import Bucket, Mock, error, has_right_md5, temporary_keys


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Starts mocks, and leaves the process without credentials."""
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "GS_")) and "METADATA_DISABLED" not in name
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    mocks = []
    yield lambda answer: mocks.append(Mock(answer)) or mocks[-1]
    for mock in mocks:
        mock.shutdown()
        mock.server_close()


@pytest.fixture
def keys(serve, monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": "own",
        "SECRET_ACCESS_KEY": "own-secret",
        "SESSION_TOKEN": "own-token",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)


def url_of(mock, options="", scheme="s3"):
    return f"{scheme}://bucket/run?endpoint={mock.url}{options}"


def cycle(cli, url, run, tmp_path, *flags):
    for folder in run[:3]:
        cli("publish", url, folder, *flags)
        cli("pull", url, "copy")
    cli("prune", url, "--keep-steps", 1, "--orphans", *flags)
    cli("verify", url, "--deep")
    assert tree(tmp_path / "copy") == tree(run[2])


def checks(cli, url, fails=None):
    done = cli("check-store", url, "--json", fails=fails)
    assert "secret" not in done.stdout + done.stderr and "token-of" not in done.stdout + done.stderr
    return {check["name"]: check for check in json.loads(done.stdout.splitlines()[0])["checks"]}


def ceph(request):
    if '"' in (request.headers["If-Match"] or ""):
        return error(412, "PreconditionFailed")
    if request.headers["Content-Type"] and "content-type" not in request.headers["Authorization"]:
        return error(403, "AccessDenied")


def object_lock(request):
    if request.command == "PUT" and not has_right_md5(request):
        return error(400, "InvalidRequest", "Content-MD5 is required with Object Lock")


def r2(request):
    if request.command == "PUT" and len(request.server.requests) % 7 == 0:
        return error(400, "ClientDisconnect")


@pytest.mark.parametrize(
    ("quirk", "flags"), [(ceph, []), (ceph, ["--single-writer"]), (object_lock, []), (r2, [])]
)
def test_a_services_quirk_needs_no_flag(cli, run, tmp_path, serve, keys, quirk, flags):
    url = url_of(serve(Bucket(quirk)))
    cycle(cli, url, run, tmp_path, *flags)
    assert {check["outcome"] for check in checks(cli, url).values()} == {"ok"}


def test_reads_follow_a_redirect_with_their_range_and_no_credentials(cli, run, tmp_path, serve, keys):
    bucket = Bucket(
        lambda it: it.command == "GET" and not it.query and (302, b"", {"Location": cdn.url + it.route})
    )
    cdn = serve(
        lambda it: (*(answer := bucket.plain_answer(it))[:2], dict(*answer[2:]) | {"ETag": '"the-cdns-own"'})
    )
    cycle(cli, url_of(serve(bucket), "&requester_pays=true"), run, tmp_path)
    sent = {name.lower() for request in cdn.requests for name in request.headers}
    assert "range" in sent and not [
        name for name in sent if name == "authorization" or name.startswith("x-amz")
    ]


def test_options_become_headers_where_they_belong(cli, run, tmp_path, serve, keys):
    mock = serve(Bucket())
    cycle(
        cli,
        url_of(mock, "&sse_kms_key_id=alias/k&storage_class=STANDARD_IA&requester_pays=true"),
        run,
        tmp_path,
    )
    for request in mock.requests:
        is_write, is_pack = (
            request.command == "PUT",
            request.route.split("/")[3:4] in (["anchors"], ["deltas"]),
        )
        assert request.headers["x-amz-request-payer"] == "requester"
        assert request.headers["x-amz-server-side-encryption"] == ("aws:kms" if is_write else None)
        assert request.headers["x-amz-server-side-encryption-aws-kms-key-id"] == (
            "alias/k" if is_write else None
        )
        assert request.headers["x-amz-storage-class"] == ("STANDARD_IA" if is_write and is_pack else None)
    for options in (
        "&sse=rot13",
        "&sse=AES256&sse_kms_key_id=k",
        "&storage_class=a%0Ab",
        "&requester_pays=1",
    ):
        cli("log", url_of(mock, options), fails="usage")


@pytest.mark.parametrize(
    ("status", "code", "failure", "advice"),
    [
        (403, "AccessDenied", "denied", ""),
        (503, "SlowDown", "unavailable", ""),
        (400, "PathStyleRequestNotAllowed", "usage", "addressing=virtual"),
    ],
)
def test_a_failure_shows_the_servers_message_without_secrets(cli, serve, keys, status, code, failure, advice):
    mock = serve(lambda _: error(status, code, "Not for own-token.\n\x9b2J " + "and so on " * 500))
    said = cli("log", url_of(mock), "--retries", 0, fails=failure).stderr
    assert "Not for ..." in said and advice in said
    assert len(said) < 900 and said.count("\n") == 1 and "\x9b" not in said


def test_check_store_names_what_fails_and_leaves_nothing(cli, serve, keys):
    def limited(request):
        del request.headers["If-Match"]
        return request.query and error(403, "AccessDenied", "no listing")

    found = checks(cli, url_of(serve(bucket := Bucket(limited))), fails="unsupported")
    assert [name for name, check in found.items() if check["outcome"] != "ok"] == [
        "conditional replace",
        "list",
    ]
    assert "--single-writer" in found["conditional replace"]["detail"]
    assert "no listing" in found["list"]["detail"] and "s3:ListBucket" in found["list"]["detail"]
    assert (found["credentials"]["detail"], bucket.objects) == ("AWS_ACCESS_KEY_ID", {})


def test_container_credentials_are_renewed_with_the_current_token(cli, serve, monkeypatch, tmp_path):
    def agent(request):
        (tmp_path / "token").write_text("second\r\n")
        return 200, temporary_keys(
            request.headers["Authorization"], -1 if request.headers["Authorization"] == "first" else 900
        )

    (tmp_path / "token").write_text("first\n")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", serve(agent).url + "/v1/credentials")
    bucket = serve(Bucket())
    assert "container" in checks(cli, url_of(bucket))["credentials"]["detail"]
    assert {(it.access_key, it.headers["x-amz-security-token"]) for it in bucket.requests} == {
        ("second", "token-of-second")
    }
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "ftp://127.0.0.1/")
    cli("log", url_of(bucket), fails="usage")


def test_an_instances_role_comes_last_and_can_be_switched_off(cli, serve, monkeypatch):
    def service(request):
        if request.route == "/latest/api/token":
            return (
                (200, "pass")
                if request.command == "PUT" and request.headers["x-aws-ec2-metadata-token-ttl-seconds"]
                else (400, "")
            )
        if request.headers["x-aws-ec2-metadata-token"] != "pass":
            return 401, ""
        return 200, temporary_keys("instance") if request.route.endswith(
            "/security-credentials/trainer"
        ) else "trainer\n"

    bucket, metadata = serve(Bucket()), serve(service)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url + "/")
    assert "anonymous" in checks(cli, url_of(bucket))["credentials"]["detail"] and not metadata.requests
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert "EC2" in checks(cli, url_of(bucket))["credentials"]["detail"]
    assert (bucket.requests[-1].access_key, len(metadata.requests)) == ("instance", 3)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "own-secret")
    checks(cli, url_of(bucket))
    assert (bucket.requests[-1].access_key, len(metadata.requests)) == ("own", 3)


def test_roles_are_assumed_in_a_chain(cli, serve, monkeypatch, tmp_path):
    def sts(request):
        fields = temporary_keys(
            f"{request.access_key}-{request.form['RoleArn']}{request.form.get('ExternalId', '')}"
        )
        fields["SessionToken"] = fields.pop("Token")
        answer = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        return (
            (200, f"<Credentials>{answer}</Credentials>")
            if "/sts/" in request.headers["Authorization"]
            else (403, "")
        )

    (tmp_path / "config").write_text(
        "[profile outer]\nrole_arn = b\nsource_profile = inner\nexternal_id = 7\n"
        "[profile inner]\nrole_arn = a\nsource_profile = user\n"
        "[profile user]\naws_access_key_id = user\naws_secret_access_key = user-secret\n"
        "[profile circle]\nrole_arn = c\nsource_profile = circle\n"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", serve(sts).url)
    assert (
        "as the role 'b'"
        in checks(cli, url_of(bucket := serve(Bucket()), "&profile=outer"))["credentials"]["detail"]
    )
    assert bucket.requests[-1].access_key == "user-a-b7"
    assert "circle" in cli("log", url_of(bucket, "&profile=circle"), fails="usage").stderr


def is_signed_by(assertion, key_file):
    message, _, signature = assertion.rpartition(".")
    (key_file.parent / "signature").write_bytes(base64.urlsafe_b64decode(signature + "=="))
    command = [
        "openssl",
        "dgst",
        "-sha256",
        "-prverify",
        key_file,
        "-signature",
        key_file.parent / "signature",
    ]
    return subprocess.run(command, input=message.encode(), capture_output=True).returncode == 0


@pytest.mark.parametrize("kind", ["service_account", "authorized_user", "metadata", "external_account"])
def test_gcs_takes_oauth_credentials(cli, run, serve, monkeypatch, tmp_path, kind):
    key = tmp_path / "key.pem"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)

    def tokens(request):
        form = request.form
        is_right = {
            "service_account": lambda: is_signed_by(form["assertion"], key),
            "authorized_user": lambda: (
                (form["grant_type"], form["refresh_token"]) == ("refresh_token", "a-secret")
            ),
            "metadata": lambda: request.headers["Metadata-Flavor"] == "Google",
        }[kind]()
        return (200, {"access_token": f"token-of-{kind}", "expires_in": 3599}) if is_right else (400, {})

    service, bucket = serve(tokens), serve(Bucket())
    account = {"type": kind, "token_uri": service.url + "/token", "client_email": "a@example.com"}
    account |= {
        "private_key": key.read_text(),
        "client_id": "id",
        "client_secret": "s",
        "refresh_token": "a-secret",
    }
    file = tmp_path / "application_default_credentials.json"
    file.write_bytes(json.dumps(account, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    if kind == "metadata":
        monkeypatch.setenv("GCE_METADATA_HOST", service.url.removeprefix("http://"))
        monkeypatch.setenv("NO_GCE_CHECK", "false")
    else:
        monkeypatch.setenv(
            *(
                ("CLOUDSDK_CONFIG", str(tmp_path))
                if kind == "authorized_user"
                else ("GOOGLE_APPLICATION_CREDENTIALS", str(file))
            )
        )
    url = url_of(bucket, scheme="gs")
    if kind == "external_account":
        assert "'external_account'" in checks(cli, url, fails="unsupported")["credentials"]["detail"]
    else:
        cycle(cli, url, run, tmp_path)
        assert {it.headers["Authorization"] for it in bucket.requests} == {f"Bearer token-of-{kind}"}


@pytest.mark.parametrize("answer", [(413, "<html>Too large</html>"), error(400, "EntityTooLarge")])
def test_an_upload_that_is_too_large_says_what_to_allow(cli, run, serve, keys, answer):
    mock = serve(Bucket(lambda request: len(request.body) > 10_000 and answer))
    said = cli("publish", url_of(mock), run[0], fails="limit").stderr
    assert (
        f"{max(len(request.body) for request in mock.requests)} bytes" in said
        and "client_max_body_size" in said
    )


def test_a_failing_metadata_server_does_not_make_requests_anonymous(cli, serve, monkeypatch):
    answers = [(503, "")] * 4 + [(200, {"access_token": "machine"})]
    bucket, service = serve(Bucket()), serve(lambda _: answers.pop(0))
    monkeypatch.setenv("GCE_METADATA_HOST", service.url.removeprefix("http://"))
    monkeypatch.setenv("NO_GCE_CHECK", "false")
    url = url_of(bucket, scheme="gs")
    assert "anonymous=true" in cli("log", url, "--retries", 0, fails="unavailable").stderr
    cli("log", url, fails="not_found")
    assert {request.headers["Authorization"] for request in bucket.requests} == {"Bearer machine"}


def test_a_lost_reply_in_the_probe_is_no_lack_of_conditional_writes(cli, serve, keys):
    versions, lost = {}, []

    def with_kms(request):
        """Each write gets a new ETag."""
        condition = request.headers["If-Match"]
        if condition and condition != versions.get(request.route):
            return error(412, "PreconditionFailed")
        del request.headers["If-Match"]
        status, body, *headers = bucket.plain_answer(request)
        if request.command == "PUT" and status == 200:
            versions[request.route] = f'"{len(request.server.requests)}"'
            if condition and not lost:
                lost.append(request)
                return error(503, "SlowDown")
        return status, body, dict(*headers) | {"ETag": versions.get(request.route)}

    bucket = Bucket()
    assert checks(cli, url_of(serve(with_kms)))["conditional replace"]["outcome"] == "ok" and lost


def test_a_bucket_without_listings_takes_a_run(cli, run, serve, keys):
    url = url_of(serve(Bucket(lambda request: request.query and error(501, "NotImplemented"))))
    cli("publish", url, run[0])
    assert "no listing" in checks(cli, url, fails="unsupported")["list"]["detail"]
