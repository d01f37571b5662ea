"""Opens connection pools for one endpoint, through the proxy that Go would use, and explains errors."""

import re
import ssl
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from tasklib.errors import AccessError
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import KubeError, TlsFailure, Unreachable

KEPT_CONNECTIONS = 16
PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
HOST_AND_PORT = re.compile(r"(?:\[([^\]]*)\]|([^:]*)):([^:]*)")


def open_pool(endpoint: Endpoint, credential: Credential, environ: Mapping[str, str]) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": KEPT_CONNECTIONS, "retries": False}
    if endpoint.server.startswith("https:"):
        options["ssl_context"] = _tls_context(endpoint, credential)
        options["server_hostname"] = endpoint.tls_server_name
        if endpoint.insecure:
            options["cert_reqs"] = ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    proxy = proxy_for(endpoint, environ)
    if proxy is None:
        return urllib3.PoolManager(**options)
    login = unquote(proxy.auth or "")
    if proxy.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # Go lets the proxy resolve the server's name under both schemes.
        user, _, password = login.partition(":")
        return SOCKSProxyManager(f"socks5h://{proxy.netloc}", user or None, password or None, **options)
    if proxy.scheme == "https":
        # Go checks a proxy's certificate against the same authorities as the server's.
        options["proxy_ssl_context"] = _tls_context(endpoint, credential)
    headers = urllib3.make_headers(proxy_basic_auth=login) if login else None
    return urllib3.ProxyManager(f"{proxy.scheme}://{proxy.netloc}", proxy_headers=headers, **options)


def proxy_for(endpoint: Endpoint, environ: Mapping[str, str]) -> Url | None:
    """Returns the proxy to use. The kubeconfig's `proxy-url` comes first, and ignores NO_PROXY."""

    def setting(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    if endpoint.proxy_url:
        return _parse(endpoint.proxy_url, "The kubeconfig's proxy-url")
    server = parse_url(endpoint.server)
    variable = f"{server.scheme}_proxy".upper()
    host = (server.host or "").strip("[]")
    port = str(server.port or (80 if server.scheme == "http" else 443))
    address = _ip_address(host)
    if not setting(variable) or host == "localhost" or (address and address.is_loopback):
        return None
    if any(_exempts(entry.strip(), host, port) for entry in setting("NO_PROXY").lower().split(",")):
        return None
    return _parse(setting(variable), variable)


def was_dropped(error: urllib3.exceptions.HTTPError) -> bool:
    """Tells whether the other side closed or reset an established connection."""
    ended_within_tls = any(isinstance(argument, ssl.SSLEOFError) for argument in error.args)
    return isinstance(error, urllib3.exceptions.ProtocolError) or ended_within_tls


def explain(error: Exception, server: str) -> KubeError:
    cause: BaseException = error.args[-1] if error.args and isinstance(error.args[-1], Exception) else error
    cause = error.__cause__ or cause
    if isinstance(error, urllib3.exceptions.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return TlsFailure(
            f"TLS with {server} failed: {getattr(cause, 'verify_message', None) or cause}",
            "The kubeconfig's certificates do not match this server. If the cluster was rebuilt, fetch "
            "its kubeconfig again.",
        )
    through = " through the proxy" if isinstance(error, urllib3.exceptions.ProxyError) else ""
    return Unreachable(
        f"Cannot reach {server}{through}: {getattr(cause, 'strerror', None) or cause}",
        "Check that the cluster is running, and your network or VPN.",
    )


def _tls_context(endpoint: Endpoint, credential: Credential) -> ssl.SSLContext:
    try:
        if endpoint.certificate_authority:
            context = ssl.create_default_context(cadata=_ascii(endpoint.certificate_authority))
        else:
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in kubectl: any listed certificate is an anchor, and older cluster CAs lack optional fields.
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        if endpoint.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if credential.certificate:
            # OpenSSL reads a key only from a file, so one exists for the length of this call.
            with tempfile.TemporaryDirectory() as folder:
                pair = Path(folder, "client.pem")
                pair.write_text(_ascii(f"{credential.certificate}\n{credential.key}"))
                context.load_cert_chain(pair, password="")
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise TlsFailure(
            f"The kubeconfig's certificates for {endpoint.server} cannot be read: {error}",
            "Fetch the cluster's kubeconfig again.",
        ) from error
    return context


def _ascii(pem: str) -> str:
    """Drops what is not ASCII, which Python refuses in PEM. It can only be part of a comment."""
    return pem.encode("ascii", "ignore").decode()


def _exempts(entry: str, host: str, port: str) -> bool:
    """Tells whether one entry of NO_PROXY matches. Host names are never resolved to addresses for this."""
    address = _ip_address(host)
    if entry == "*":
        return True
    if re.fullmatch(r".+/[0-9]+", entry):
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
    if match := HOST_AND_PORT.fullmatch(entry):
        if match[3] not in ("", port):
            return False
        entry = match[1] or match[2] or ""
    if address or not entry:
        return address is not None and address == _ip_address(entry)
    if entry.startswith((".", "*.")):  # These forms match subdomains only.
        return host.endswith(entry.removeprefix("*"))
    return f".{host}".endswith(f".{entry}")


def _ip_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _parse(text: str, origin: str) -> Url:
    with suppress(LocationParseError):
        url = parse_url(text if "://" in text else f"http://{text}")
        if url.scheme in PROXY_SCHEMES and url.host:
            return url
    # The text is not repeated, since it may hold a password.
    raise AccessError(
        f"{origin} is not the address of an HTTP or SOCKS5 proxy.",
        "Write it like http://proxy.example.com:3128 or socks5://localhost:1080",
    )
