import asyncio
from importlib import import_module

import openai
import pytest

from lightning_cohort import CohortError
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.rollout.api.keys import key_variable, open_client
from lightning_cohort.rollout.engines.vllm.client import Client
from tests.api_server import api_server, ask

# Version 2 of the openai package is built on httpx, and version 3 on httpx2.
httpx = import_module(openai.DefaultAsyncHttpxClient.__base__.__module__.partition(".")[0])
OPENAI = "https://api.openai.com/v1"


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", f"planted-{name}")
    headers = "X-Team: planted-X\nauthorization: planted-AUTH\nUser-Agent: planted-AGENT"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://planted.invalid/v1")
    monkeypatch.setenv("OWN_KEY", "planted-OWN")


def secrets_sent(api, redirect=None, **settings):
    """For each request, its host and what it held of the environment. Nothing is connected to."""
    sent = []

    def answer(request):
        values = [value for value in request.headers.values() if "planted" in value]
        sent.append((request.url.host, {value.partition("planted-")[2] for value in values}))
        if redirect and len(sent) == 1:
            return httpx.Response(307, headers={"Location": redirect})
        return httpx.Response(200, json={})

    async def request():
        given = PolicySettings(model="x", api=api, **settings)
        async with open_client(given, transport=httpx.MockTransport(answer)) as client:
            await client.chat.completions.create(model="x", messages=[])

    asyncio.run(request())
    return sent


@pytest.mark.parametrize("api", [OPENAI, "https://API.openai.com:443/v1/"])
def test_openai_gets_its_key_and_ids(api):
    [(host, secrets)] = secrets_sent(api)
    assert host == "api.openai.com"
    assert secrets >= {"API_KEY", "ORG_ID", "PROJECT_ID"}


@pytest.mark.parametrize(
    "api",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.other.invalid/v1",
        "https://not-api.openai.com/v1",
        "https://other.invalid/https://api.openai.com/v1",
    ],
)
def test_any_other_server_gets_only_the_key_that_is_named_for_it(api):
    assert [secrets for _, secrets in secrets_sent(api)] == [set()]
    assert [secrets for _, secrets in secrets_sent(api, api_key_env="OWN_KEY")] == [{"OWN"}]


@pytest.mark.parametrize("rest", ["@other.invalid/v1", ":443@other.invalid", "\\.other.invalid"])
def test_an_address_that_only_begins_as_openais_is_refused(rest):
    with pytest.raises(CohortError, match="api must be a URL"):
        key_variable(PolicySettings(model="x", api=f"https://api.openai.com{rest}"))


def test_a_redirect_carries_no_secret_to_another_host():
    assert secrets_sent(OPENAI, "https://other.invalid/v1")[1] == ("other.invalid", set())


def test_a_variable_that_is_not_set_does_not_fall_back_to_openais():
    assert secrets_sent("https://other.invalid", api_key_env="UNSET") == [("other.invalid", set())]


def test_a_server_that_wants_a_key_is_told_of_in_words():
    with api_server(lambda _: 401) as (url, _), pytest.raises(CohortError, match="Set api_key_env"):
        ask(url)


@pytest.mark.parametrize("padding", [0, 5])
def test_an_error_shows_no_key_and_no_path_even_where_it_is_shortened(padding):
    message = {"error": "/planted-path/v1/chat" + "." * padding + "planted-OWN" * 50}
    with api_server(lambda _: (403, message)) as (url, _), pytest.raises(CohortError) as raised:
        ask(url.replace("/v1", "/planted-path/v1"), api_key_env="OWN_KEY")
    assert "plan" not in str(raised.value)
    assert f"{url.removesuffix('/v1')} failed" in str(raised.value)
    assert "[hidden]/v1/chat" in str(raised.value)


@pytest.mark.parametrize("answer", [401, 500, (200, b'{"choices": [{"te'), (200, b"<html>")])
def test_a_vllm_server_gets_none_of_openais_and_its_faults_show_no_secret(answer, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "planted-VLLM")
    with api_server(lambda _: answer) as (url, seen):
        url = url.replace("/v1", "/planted-path/v1")
        client = Client(f"The server at {url}", url, 10, 0, key_env="OWN_KEY")
        with pytest.raises(CohortError, match="The server at http") as raised:
            client.call("/v1/chat/completions", {"messages": [{"content": "Q"}]})
        client.close()
    assert "planted" not in str(raised.value)
    assert seen[0]["key"] == "Bearer planted-OWN"


def test_a_vllm_server_gets_no_key_by_default(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "planted-VLLM")
    with api_server(lambda _: 401) as (url, seen):
        client = Client("The server", url, 10, 0)
        with pytest.raises(CohortError, match=r"model\.rollout\.vllm\.api_key_env"):
            client.call("/v1/chat/completions", {"messages": [{"content": "Q"}]})
        client.close()
    assert seen[0]["key"] is None


@pytest.mark.parametrize("address", ["127.0.0.1:65536", "127.0.0.1:0", "[:::]"])
def test_an_impossible_address_is_refused(address):
    with pytest.raises(CohortError, match="a port from 1 to 65535"):
        PolicySettings(model="x", api=f"http://{address}/v1")
