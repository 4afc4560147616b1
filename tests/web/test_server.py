"""Server startup and access control."""

import httpx
import pytest

from crf_al.web.server import Server


@pytest.fixture(scope="module")
def project(make_project):
    return make_project(["a lamp", "the lamp", "no light"], {"lamp": "DEVICE"})


@pytest.fixture(scope="module")
def loopback_server(project, start_module_server):
    return start_module_server("review", project)


@pytest.fixture(scope="module")
def public_server(project, start_module_server):
    return start_module_server("review", project, "--host", "0.0.0.0")


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Host": "LOCALHOST:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test", "Origin": "http://localhost.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_access_control_rejects_foreign_hosts_and_origins(loopback_server, headers, expected_status):
    assert loopback_server.http.get("/", headers=headers).status_code == expected_status
    assert loopback_server.http.post("/api/retry", json={}, headers=headers).status_code == expected_status


def test_server_defaults_to_loopback_with_security_headers(loopback_server):
    assert loopback_server.url.startswith("http://127.0.0.1:")
    assert loopback_server.token is None
    headers = loopback_server.http.get("/").headers
    assert "default-src 'self'" in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"
    assert loopback_server.http.get("/%2e%2e/server.py").status_code == 404


def test_public_server_requires_token(public_server):
    client = public_server.http
    bearer_header = {"Authorization": f"Bearer {public_server.token}"}
    for path in ("/", "/main.js", "/files/reviews.jsonl", "/?token=wrong"):
        assert client.get(path).status_code == 401
    for authorization in (b"Bearer wrong", b"Basic \xff=", b"Basic a", b"Bearer"):
        assert client.get("/", headers={"Authorization": authorization}).status_code == 401
    assert client.get("/", headers=bearer_header | {"Host": "workstation.test"}).status_code == 200
    assert client.get("/", auth=("anyone", public_server.token)).status_code == 200
    assert client.get("/", headers=bearer_header | {"Origin": "http://example.test"}).status_code == 403


def test_login_url_authenticates_browser(public_server, open_tab):
    tab = open_tab(f"{public_server.url}/?token={public_server.token}")
    assert tab.text
    assert public_server.token not in tab.page.url
    assert tab.page.evaluate("document.cookie") == ""


def test_server_startup_errors_include_remedy(project, run_cli):
    with Server("127.0.0.1", 0) as other_server:
        port = httpx.URL(other_server.url).port
        result = run_cli("review", "--project", project.path, "--port", port, expect_success=False)
    assert "another --port" in result.output
    assert "ASCII" in run_cli("review", "--project", project.path, "--token", "a b", expect_success=False).output
    assert "crfal weak-label" in run_cli("review", expect_success=False).output
    assert "crfal train" in run_cli("serve", "--project", project.path, expect_success=False).output
