"""Splitting curl's arguments into options and their values, as curl does."""

import re
from collections.abc import Iterator

from askagain.files.shell import UNKNOWN

# From `curl --help all`, of curl 8.23.
_LETTERS_WITH_VALUE = "ACDEFHKPQTUXYbcdemortuwxyz"
_NAMES_WITH_VALUE = (
    "abstract-unix-socket alt-svc aws-sigv4 cacert capath cert cert-type ciphers config"
    " connect-timeout connect-to continue-at cookie cookie-jar create-file-mode crlfile curves"
    " data data-ascii data-binary data-raw data-urlencode delegation dns-interface dns-ipv4-addr"
    " dns-ipv6-addr dns-servers doh-url dump-header ech egd-file engine etag-compare etag-save"
    " expect100-timeout form form-string ftp-account ftp-alternative-to-user ftp-method ftp-port"
    " ftp-ssl-ccc-mode happy-eyeballs-timeout-ms haproxy-clientip header hostpubmd5 hostpubsha256"
    " hsts interface ip-tos ipfs-gateway json keepalive-cnt keepalive-time key key-type knownhosts"
    " krb libcurl limit-rate local-port login-options mail-auth mail-from mail-rcpt max-filesize"
    " max-redirs max-time netrc-file noproxy oauth2-bearer output output-dir parallel-max"
    " parallel-max-host pass pinnedpubkey preproxy proto proto-default proto-redir proxy"
    " proxy-cacert proxy-capath proxy-cert proxy-cert-type proxy-ciphers proxy-crlfile"
    " proxy-header proxy-key proxy-key-type proxy-pass proxy-pinnedpubkey proxy-service-name"
    " proxy-tls13-ciphers proxy-tlsauthtype proxy-tlspassword proxy-tlsuser proxy-user proxy1.0"
    " pubkey quote random-file range rate referer request request-target resolve retry retry-delay"
    " retry-max-time sasl-authzid service-name sigalgs socks4 socks4a socks5 socks5-gssapi-service"
    " socks5-hostname speed-limit speed-time ssl-sessions stderr telnet-option tftp-blksize"
    " time-cond tls-max tls13-ciphers tlsauthtype tlspassword tlsuser trace trace-ascii"
    " trace-config unix-socket upload-file upload-flags url url-query user user-agent variable"
    " vlan-priority write-out"
).split()
_NAMES_OF_LETTERS = {"d": "data", "F": "form", "T": "upload-file", ":": "next"}
_EXPANDED = re.compile(r"\{\{[\w:]+\}\}")


def options_in(arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Each one's name, without dashes, and its value. A word that belongs to none is a `url`."""
    words = iter(arguments)
    for typed in words:
        # Editors make a dash of one hyphen or two.
        word = re.sub(r"^[–—]", "-" if len(typed) == 2 else "--", typed)
        if word.startswith("--"):
            yield _long_option(word, words)
        elif word.startswith("-"):
            yield from _short_options(word, words)
        else:
            yield "url", word


def _long_option(word: str, following: Iterator[str]) -> tuple[str, str]:
    spelled, has_value, value = word.removeprefix("--").partition("=")
    name = spelled.removeprefix("expand-")
    if name in _NAMES_WITH_VALUE and not has_value:
        value = next(following, "")
    return name, value if name == spelled else _EXPANDED.sub(UNKNOWN, value)


def _short_options(word: str, following: Iterator[str]) -> Iterator[tuple[str, str]]:
    for end, letter in enumerate(word[1:], 2):
        name = _NAMES_OF_LETTERS.get(letter, letter)
        if letter in _LETTERS_WITH_VALUE:
            yield name, word[end:] or next(following, "")
            return
        yield name, ""
