import pytest

from tasklib.errors import AccessError
from tasklib.kube.endpoint import Endpoint
from tasklib.kube.transport import proxy_for

#: Each answer is also that of golang.org/x/net/http/httpproxy.
NO_PROXY_CASES = [
    ("", "api.example.com", False),
    ("*", "api.example.com", True),
    ("other.test, *", "10.1.2.3", True),
    ("example.com", "example.com", True),
    ("example.com", "api.example.com:6443", True),
    ("example.com", "badexample.com", False),
    (" EXAMPLE.com ,", "API.Example.COM", True),
    (".example.com", "api.example.com", True),
    (".example.com", "example.com", False),
    ("*.example.com", "a.b.example.com", True),
    ("*.example.com", "example.com", False),
    ("*example.com", "api.example.com", False),
    ("api.example.com:443", "api.example.com", True),
    ("api.example.com:443", "api.example.com:6443", False),
    ("*.example.com:6443", "api.example.com:6443/k8s/clusters/c-1", True),
    ("api.example.com:", "api.example.com", True),
    (":443", "api.example.com", False),
    ("https://api.example.com", "api.example.com", False),
    ("a.test b.test", "b.test", False),
    ("10.0.0.0/8", "10.1.2.3:6443", True),
    ("10.9.9.9/8", "10.1.2.3", True),
    ("10.0.0.0/8", "11.1.2.3", False),
    ("10.0.0.0/8", "api.example.com", False),
    ("10.0.0.0/8", "[::ffff:10.1.2.3]", True),
    ("10.0.0.0/99", "10.0.0.0", False),
    ("10.0.0.0/255.0.0.0", "10.1.2.3", False),
    ("10.1.2.3", "10.1.2.3:6443", True),
    ("10.1.2.3:443", "10.1.2.3", True),
    ("10.1.2.3:443", "10.1.2.3:6443", False),
    ("2.3", "10.1.2.3", False),
    ("10.*", "10.1.2.3", False),
    ("fd00::/8", "[fd00::1]:6443", True),
    ("fd00::/8", "10.1.2.3", False),
    ("fd00:0::1", "[fd00::1]", True),
    ("[fd00::1]:6443", "[fd00::1]:6443", True),
    ("[fd00::1]:6443", "[fd00::1]", False),
    ("", "localhost:6443", True),
    ("", "127.8.8.8", True),
    ("", "[::1]", True),
]


@pytest.mark.parametrize(("no_proxy", "server", "direct"), NO_PROXY_CASES)
def test_no_proxy_is_read_as_go_reads_it(no_proxy, server, direct):
    environ = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy}
    assert (proxy_for(Endpoint(f"https://{server}"), environ) is None) is direct


@pytest.mark.parametrize(
    ("environ", "proxy_url", "expected"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, None, "http://proxy.test:3128"),
        ({"HTTPS_PROXY": "ann:pw@10.0.0.1:3128"}, None, "http://ann:pw@10.0.0.1:3128"),
        ({"HTTPS_PROXY": "upper.test", "https_proxy": "lower.test"}, None, "http://upper.test"),
        ({"HTTPS_PROXY": "", "https_proxy": "socks5h://lower.test"}, None, "socks5h://lower.test"),
        ({"HTTP_PROXY": "proxy.test", "ALL_PROXY": "proxy.test"}, None, "None"),
        ({"HTTPS_PROXY": "proxy.test", "NO_PROXY": "*"}, "socks5://own.test", "socks5://own.test"),
    ],
)
def test_which_proxy_is_used(environ, proxy_url, expected):
    assert str(proxy_for(Endpoint("https://api.example.com", proxy_url=proxy_url), environ)) == expected


@pytest.mark.parametrize("address", ["socks4://ann:hunter2@proxy.test", "http://ann:hunter2@proxy.test:port"])
def test_a_bad_proxy_is_named_without_its_password(address):
    with pytest.raises(AccessError, match="HTTPS_PROXY is not") as caught:
        proxy_for(Endpoint("https://api.example.com"), {"HTTPS_PROXY": address})
    assert "hunter2" not in caught.value.message
