"""Images, audio, moderation, rerank and legacy completions, with their real clients and the real gateway."""

import base64
import json
import re
from urllib.parse import urlsplit

import cohere
import httpx2
import openai
import pytest
from billing import Scripts
from harness import ROOT, eventually
from standin import STREAM, Reply, sse

from aisoc_cost import CostTracker, instrument

CASES = {
    case["name"]: case for case in map(json.loads, (ROOT / "tests/data/other-apis.jsonl").read_text().splitlines())
}
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

RECORDED = ROOT.parent / "shared/cases/other-routes.jsonl"
AUDIO, IMAGE = ("a.m4a", b"\r\n--\x00\xff" * 9_000, "audio/mp4"), ("a.png", b"\x89PNG\r\n", "image/png")
# The shared gateway adds a margin at Mistral.
WITH_MARGIN = {"mistral-transcribe": 0.01668}


def content(response):
    return base64.b64decode(response["body_base64"]) if "body_base64" in response else (response["body"] or "").encode()


@pytest.fixture
def tenant(gateway_server):
    with gateway_server.tenant() as client:
        yield client


@pytest.fixture
def answer(upstream, monkeypatch):
    """Has the provider give a case's reply, or any other, to every call."""

    def script(reply, **more):
        if not isinstance(reply, Reply):
            response = CASES[reply]["response"] if isinstance(reply, str) else reply
            reply = Reply([content(response)], {"content-type": response["content_type"]}, **more)
        monkeypatch.setattr(upstream, "scripts", Scripts(lambda *_: reply))

    return script


def send(tenant, case, model):
    if form := case["request"].get("multipart"):
        return tenant.post(case["route"], data=form["fields"] | {"model": model}, files={"file": AUDIO})
    return tenant.post(case["route"], json=case["request"] | {"model": model})


def figure(call):
    return None if call["state"] == "not_measured" else call["total_cost_usd"] + call["estimated_cost_usd"]


def client_of(tenant):
    return openai.OpenAI(base_url=f"{tenant.server.url}/v1", api_key=tenant.key, max_retries=0)


@pytest.mark.parametrize("name", CASES)
def test_each_case_has_its_cost_or_none_and_the_caller_gets_the_providers_bytes(tenant, answer, name):
    case, expect = CASES[name], CASES[name]["expect"]
    answer(name)
    reply = send(tenant, case, case["model"])
    assert reply.content == content(case["response"])
    assert reply.headers["content-type"] == case["response"]["content_type"]
    call = tenant.call(reply)
    assert call["evidence"]["route"] == "direct"
    assert call["state"] in expect["states"]
    assert figure(call) in (WITH_MARGIN.get(name, expect["cost_usd"]), None)


@pytest.mark.parametrize("name", ["image-two", "completion", "moderation"])
def test_those_that_the_gateway_does_not_spoil_may_go_through_it(tenant, answer, name):
    answer(name)
    reply = send(tenant, CASES[name], f"gateway/{CASES[name]['model']}")
    eventually(lambda: tenant.call(reply)["evidence"]["source"] == "callback")
    assert figure(tenant.call(reply)) == CASES[name]["expect"]["cost_usd"]


@pytest.mark.parametrize("name", ["image-stream", "transcribe-seconds", "speech-characters", "rerank-v2-units"])
def test_the_others_go_round_it_even_after_a_refusal(tenant, upstream, answer, name):
    answer(Reply({"error": {"code": "invalid_value"}}, status=400))
    before = len(upstream.seen)
    reply = send(tenant, CASES[name], f"gateway/{CASES[name]['model']}")
    assert reply.status_code == 400
    assert len(upstream.seen) == before + 1
    assert tenant.call(reply)["evidence"]["route"] == "direct"
    assert tenant.call(reply)["error"] == "400 invalid_value"


def test_a_call_that_only_the_gateway_could_send_is_refused_with_the_reason(tenant, server):
    reply = send(tenant, CASES["speech-characters"], "anthropic/claude-haiku-4-5")
    assert reply.status_code == 400
    assert "at anthropic, which is not known to speak that API" in reply.json()["error"]["message"]
    outside = send(server.tenant(), CASES["speech-characters"], "aisoc-summary")
    assert "it is not the bundled one" in outside.json()["error"]["message"]
    assert tenant.calls() == []


# For each, the case whose reply it gets, and the call.
OPENAI_CALLS = {
    "generate": ("image-two", lambda client, model: client.images.generate(model=model, prompt="a").data[0].b64_json),
    "generate, streamed": (
        "image-stream",
        lambda client, model: list(client.images.generate(model=model, prompt="a", stream=True))[2],
    ),
    "edit": ("image-two", lambda client, model: client.images.edit(model=model, prompt="a", image=[IMAGE, IMAGE]).data),
    "edit, streamed": (
        "image-stream",
        lambda client, model: list(client.images.edit(model=model, prompt="a", image=IMAGE, stream=True))[2],
    ),
    "transcribe": (
        "transcribe-seconds",
        lambda client, model: client.audio.transcriptions.create(
            model=model, file=AUDIO, timestamp_granularities=["word", "segment"], chunking_strategy={"type": "vad"}
        ),
    ),
    "transcribe, streamed": (
        "transcribe-stream",
        lambda client, model: list(client.audio.transcriptions.create(model=model, file=AUDIO, stream=True))[1],
    ),
    "translate": (
        "transcribe-seconds",
        lambda client, model: client.audio.translations.create(model=model, file=AUDIO),
    ),
    "speak": (
        "speech-characters",
        lambda client, model: client.audio.speech.create(model=model, voice="alloy", input="Go to it. " * 100).content,
    ),
    "moderate": ("moderation", lambda client, model: client.moderations.create(model=model, input="a").results),
    "complete": ("completion", lambda client, model: client.completions.create(model=model, prompt="a").choices),
}


def cap(tenant):
    tenant.report(
        {"call_id": "earlier", "started_at": tenant.calls()[0]["started_at"], "model": "m", "reported_cost_usd": 5}
    )
    tenant.write("/budget", {"hard_usd": 1}, "PUT")


@pytest.mark.parametrize("action", OPENAI_CALLS)
def test_openais_client_does_each_and_stops_at_a_cap(tenant, answer, action):
    name, make = OPENAI_CALLS[action]
    answer(name)
    assert make(client_of(tenant), CASES[name]["model"])
    (call,) = tenant.calls()
    assert figure(call) == CASES[name]["expect"]["cost_usd"]
    cap(tenant)
    with pytest.raises(openai.APIStatusError, match=r"\$1\.00") as refusal:
        make(client_of(tenant), CASES[name]["model"])
    assert refusal.value.status_code == 402


@pytest.mark.parametrize(("version", "library"), [("v1", cohere.Client), ("v2", cohere.ClientV2)])
def test_coheres_client_reranks_and_stops_at_a_cap(tenant, upstream, answer, version, library):
    answer("rerank-v2-units")
    client, asked = library(api_key=tenant.key, base_url=tenant.server.url), {"query": "door", "documents": ["a", "b"]}
    assert client.rerank(model="cohere/rerank-v4.0-pro", **asked).results[0].relevance_score == 0.9
    assert upstream.seen[-1].path == f"/{version}/rerank"
    assert upstream.seen[-1].body == asked | {"model": "rerank-v4.0-pro"}
    assert figure(tenant.calls()[0]) == 0.0075
    cap(tenant)
    with pytest.raises(cohere.core.ApiError) as refusal:
        client.rerank(model="cohere/rerank-v4.0-pro", **asked)
    assert "$1.00" in refusal.value.body["message"]


def test_streams_of_speech_and_completions_are_counted_from_their_last_event(tenant, answer):
    done = {"type": "speech.audio.done", "usage": {"input_tokens": 100, "output_tokens": 2_000, "total_tokens": 2_100}}
    answer(Reply(sse({"type": "speech.audio.delta", "audio": "AAAA"}, done)))
    client_of(tenant).audio.speech.create(model="gpt-4o-mini-tts", voice="alloy", input="a", stream_format="sse")
    assert figure(tenant.calls()[0]) == 0.02406
    plain = json.loads(CASES["completion"]["response"]["body"])
    answer(Reply(sse(plain | {"usage": None}, plain | {"choices": []}, "[DONE]"), STREAM))
    chunks = list(client_of(tenant).completions.create(model="gpt-3.5-turbo-instruct", prompt="a", stream=True))
    assert [chunk.choices[0].text for chunk in chunks] == ["Hi"]
    assert figure(tenant.calls()[0]) == 0.0019


def test_audio_that_is_broken_off_is_an_error_for_the_caller_and_is_still_billed(tenant, answer):
    answer("speech-characters", cut=True)
    with pytest.raises(httpx2.RemoteProtocolError):
        send(tenant, CASES["speech-characters"], "openai/tts-1")
    assert figure(tenant.calls()[0]) == 0.015


def test_groq_bills_ten_seconds_at_least(tenant, answer):
    answer(Reply({"text": "Hi", "duration": 2.9}))
    assert figure(tenant.call(send(tenant, CASES["transcribe-seconds"], "groq/whisper-large-v3"))) == pytest.approx(
        10 * 0.111 / 3_600, rel=0.001
    )


@pytest.mark.parametrize(
    ("name", "advice"),
    [("whisper-srt-wav", "Ask for `json`"), ("speech-tokens-binary", "stream_format"), ("rerank-v1-no-units", "units")],
)
def test_the_advice_on_a_call_with_no_figure_fits_its_api(tenant, answer, name, advice):
    answer(name)
    assert advice in tenant.call(send(tenant, CASES[name], CASES[name]["model"]))["fix"]


def test_an_upload_reaches_the_provider_whole_under_its_own_name_for_the_model(tenant, upstream, answer):
    answer("transcribe-seconds")
    send(tenant, CASES["whisper-srt-wav"], "openai/whisper-1")
    seen = upstream.seen[-1]
    boundary = seen.headers["content-type"].partition("boundary=")[2].encode()
    assert seen.raw.split(b"--" + boundary)[1:] == [
        b'\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n',
        b'\r\nContent-Disposition: form-data; name="response_format"\r\n\r\nsrt\r\n',
        b'\r\nContent-Disposition: form-data; name="file"; filename="a.m4a"\r\nContent-Type: audio/mp4\r\n\r\n%s\r\n'
        % AUDIO[1],
        b"--\r\n",
    ]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "openai/gpt-image-1"}, 403, "may not call 'openai/gpt-image-1'"),
        ({"model": "openai/gpt-image-2", "svg[model]": "gpt-5.4"}, 403, "may not call 'gpt-5.4'"),
        ({"model": "openai/gpt-image-2", "svg": '{"model": "gpt-5.4"}'}, 403, "may not call 'gpt-5.4'"),
        ({"model": ["openai/gpt-image-2", "openai/gpt-image-1"]}, 400, "gives `model` twice"),
        ({"model": "openai/gpt-image-2", "model[]": "openai/gpt-image-1"}, 400, "gives `model` twice"),
        ({"model": "openai/gpt-image-2", "MODEL": "openai/gpt-image-1"}, 400, "must be in lower case"),
        ({"model": "openai/gpt-image-2", "n": "many"}, 400, "`n`"),
        ({}, 400, "`model` must be one name"),
    ],
)
def test_a_form_names_only_models_that_the_key_may_call(gateway_server, fields, status, cause):
    tenant = gateway_server.tenant(models=["openai/gpt-image-2"])
    reply = tenant.post("/v1/images/edits", data=fields, files={"image": IMAGE})
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize(("boundary", "cause"), [("; boundary=b", "cut short"), ("", "names no boundary")])
def test_a_broken_form_is_refused_with_the_cause(tenant, boundary, cause):
    body = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1'
    reply = tenant.post("/v1/images/edits", content=body, headers={"content-type": f"multipart/form-data{boundary}"})
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize("action", OPENAI_CALLS)
def test_an_instrumented_client_with_no_proxy_gets_the_same_figure(
    tenant, upstream, answer, tmp_path, monkeypatch, action
):
    monkeypatch.setenv("AISOC_SPOOL_DIR", str(tmp_path))
    name, make = OPENAI_CALLS[action]
    answer(name)
    client = instrument(openai.OpenAI(base_url=f"{upstream.url}/v1", api_key="made-up"), provider="openai")
    with CostTracker("run", url=tenant.server.url, api_key=tenant.key) as tracker:
        assert make(client, CASES[name]["model"].removeprefix("openai/"))
    assert tracker.flush()
    assert figure(tenant.calls()[0]) == CASES[name]["expect"]["cost_usd"]


def test_coheres_client_can_be_instrumented_and_any_other_call_recorded(
    tenant, upstream, answer, tmp_path, monkeypatch
):
    monkeypatch.setenv("AISOC_SPOOL_DIR", str(tmp_path))
    answer("rerank-tokens")
    client = instrument(cohere.ClientV2(api_key="made-up", base_url=upstream.url), provider="cohere")
    with CostTracker("run", url=tenant.server.url, api_key=tenant.key) as tracker:
        client.rerank(model="rerank-v5.0-pro", query="door", documents=["a"])
        tracker.record("whisper-1", provider="openai", other_usage={"audio_seconds": 90})
    assert tracker.flush()
    assert {call["model"]: figure(call) for call in tenant.calls()} == {"rerank-v5.0-pro": 0.002, "whisper-1": 0.009}


# Worked out from each reply's counts and the providers' rates, and model-labelled. The others have no known cost.
RECORDED_COSTS = {
    "openai-image-edit-tokens": (30 * 5 + 194 * 10 + 4_160 * 40) / 1e6,
    "openai-image-edit-several": (44 * 5 + 388 * 10 + 4_160 * 40) / 1e6,
    "openai-transcription-seconds": 317 * 0.006 / 60,
    "mistral-transcription": 316 * 0.003 / 60 * 1.1 + 0.00018,
    "openai-speech": 22 * 15 / 1e6,
    "cohere-rerank": 0.002,
    "openrouter-rerank": 0.001,
    "openai-moderation": 0,
}
UNNAMED_MODELS = {
    "image": "gpt-image-1",
    "openai-trans": "whisper-1",
    "mistral": "voxtral-mini-latest",
    "groq": "whisper",
}


@pytest.mark.skipif(not RECORDED.exists(), reason="other projects' recordings are not in this repository")
def test_no_reply_recorded_from_a_real_provider_gets_a_false_figure(tenant, answer):
    figures = {}
    for case in map(json.loads, RECORDED.read_text().splitlines()):
        asked, provider = case["request"], case["name"].partition("-")[0].replace("together", "together_ai")
        if path := re.search(r"/v\d/(images/.*|audio/.*|rerank|moderations)$", urlsplit(asked["url"]).path):
            model = asked.get("model") or next(one for mark, one in UNNAMED_MODELS.items() if mark in case["name"])
            answer(case["response"])
            body = {"model": f"{provider}/{model}", "input": "a" * asked.get("input_characters", 1)}
            figures[case["name"]] = figure(tenant.call(tenant.post(path[0], json=body)))
    assert len(figures) == 14
    priced = {name: usd for name, usd in figures.items() if usd is not None}
    assert priced == pytest.approx({name: RECORDED_COSTS.get(name) for name in priced})
    assert len(priced) >= len(RECORDED_COSTS) - 1
