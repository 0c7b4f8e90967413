"""Bedrock's and Vertex's own APIs, with their real clients and the real gateway, which signs for a stand-in."""

import base64
import json
from contextlib import closing

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import gateways
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google import genai
from google.oauth2.credentials import Credentials
from harness import ROOT, Server, eventually
from isolation import only_loopback
from programs import examples, install, run
from standin import Reply, Standin, messages

from aisoc_cost.dialects import bedrock
from aisoc_cost.dialects.reader import ReplyReader

CASES = {case["name"]: case for case in map(json.loads, (ROOT / "tests/data/clouds.jsonl").read_text().splitlines())}
HAIKU, VERTEX_HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5@20251001"
PROFILE = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/abc123"
GUARDRAIL = {"guardrailIdentifier": "abc", "guardrailVersion": "1"}
HELLO = {"max_tokens": 500, "messages": [{"role": "user", "content": "Hello"}]}
CONVERSATION = CASES["bedrock-converse"]["request"]


def content(response):
    return base64.b64decode(response["body_base64"]) if "body_base64" in response else response["body"].encode()


def scripted(name, **more):
    response = CASES[name]["response"]
    return Reply([content(response)], {"content-type": response["content_type"]}, **more)


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    install()
    Server(tmp_path_factory.mktemp("install")).cli("gateway", "install")
    with only_loopback(), Standin() as running:
        yield running


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    formats = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"type": "service_account", "client_email": "a@p.example", "token_uri": f"{provider.url}/token"}
    account["private_key"] = rsa.generate_private_key(65537, 2048).private_bytes(*formats).decode()
    google = {"vertex_project": "ours", "vertex_location": "us-east5", "vertex_credentials": json.dumps(account)}
    aws = {"aws_access_key_id": "AKIAMADEUP", "aws_secret_access_key": "made-up", "aws_region_name": "us-east-1"}
    models = [
        gateways.deployment(provider, "haiku", f"bedrock/{HAIKU}", api_key=None, **aws),
        gateways.deployment(provider, "guarded", f"bedrock/{HAIKU}", api_key=None, guardrailConfig=GUARDRAIL, **aws),
        gateways.deployment(provider, "profile", f"bedrock/converse/{PROFILE}", api_key=None, **aws),
        gateways.deployment(provider, "bedrock/meta.*", "bedrock/meta.*", api_key=None, **aws),
        gateways.deployment(provider, "vertex_ai/*", "vertex_ai/*", api_key=None, **google),
        gateways.deployment(provider, "gemini-*", "gemini/gemini-*"),
        gateways.deployment(provider, "my-deploy", "azure/my-deploy", api_version="v1"),
        gateways.deployment(provider, "images", "openai/gpt-image-1", api_base=None, **gateways.THROUGH_GATEWAY),
    ]

    def new_server(**variables):
        return Server(tmp_path_factory.mktemp("server"), **variables)

    variables = {"AWS_EC2_METADATA_DISABLED": "true", "OPENAI_API_BASE": f"{provider.url}/v1"}
    made = gateways.bundled(new_server, provider, {"model_list": models}, **variables)
    with closing(made.start()):
        yield made
    assert "Traceback" not in made.output, made.output


@pytest.fixture(autouse=True)
def scripts(provider, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    provider.seen.clear()
    provider.scripts = {
        "/token": Reply({"access_token": "googles-token", "expires_in": 3600}),
        f"/model/{HAIKU}/converse": scripted("bedrock-converse"),
        f"/model/{HAIKU}/converse-stream": scripted("bedrock-converse-stream"),
        f"/model/{HAIKU}/invoke": scripted("vertex-claude-regional"),
        f"/model/{HAIKU}/invoke-with-response-stream": scripted("bedrock-invoke-stream"),
    }
    for action in ("rawPredict", "streamRawPredict"):
        path = f"/v1/projects/ours/locations/us-east5/publishers/anthropic/models/{VERTEX_HAIKU}:{action}"
        provider.scripts[path] = lambda body: Reply(messages(body | {"model": "claude-haiku-4-5-20251001"}))
    return provider.scripts


def runtime(tenant):
    keys = {"aws_access_key_id": tenant.key, "aws_secret_access_key": "unused", "region_name": "us-east-1"}
    once = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
    return boto3.client("bedrock-runtime", endpoint_url=tenant.server.url, config=once, **keys)


def measured_costs(tenant, count):
    eventually(lambda: [call["state"] for call in tenant.calls()] == ["measured"] * count)
    return [call["total_cost_usd"] for call in tenant.calls()]


def cap(tenant):
    tenant.write("/budget", {"hard_tokens": 1_000}, "PUT")


@pytest.mark.parametrize("name", CASES)
def test_each_case_has_its_cost_before_and_after_the_callback(tenant, provider, scripts, name):
    case, expect = CASES[name], CASES[name]["expect"]
    upstream_path = case["route"].replace("%3A", ":").replace("/projects/p/", "/projects/ours/")
    scripts[upstream_path] = scripted(name)
    reply = tenant.post(case["route"], json=case["request"])
    assert reply.status_code == 200, reply.text
    assert provider.seen[-1].path == upstream_path
    if name.startswith("bedrock"):
        assert reply.content == content(case["response"])

    def has_its_cost():
        call = tenant.call(reply)
        assert call["state"] in expect["states"]
        assert call["total_cost_usd"] + call["estimated_cost_usd"] == (expect["cost_usd"] or 0)
        return call["state"] == expect["states"][0]

    eventually(has_its_cost)


def test_boto3_converses_and_invokes_and_stops_at_a_cap(tenant, provider):
    client, claude = runtime(tenant), json.dumps(HELLO | {"anthropic_version": "bedrock-2023-05-31"})
    assert client.converse(modelId=HAIKU, **CONVERSATION)["output"]["message"]["content"] == [{"text": "Hi"}]
    assert "metadata" in list(client.converse_stream(modelId="haiku", **CONVERSATION)["stream"])[-1]
    assert json.load(client.invoke_model(modelId=HAIKU, body=claude)["body"])["content"][0]["text"] == "Hi"
    assert len(list(client.invoke_model_with_response_stream(modelId=HAIKU, body=claude)["body"])) > 3
    assert measured_costs(tenant, 4) == [0.00935] * 4
    assert all("Credential=AKIAMADEUP/" in seen.headers["authorization"] for seen in provider.seen)
    assert tenant.key not in str([seen.headers for seen in provider.seen])
    cap(tenant)
    with pytest.raises(botocore.exceptions.ClientError, match=r"ServiceQuotaExceededException.*deterministic_only"):
        client.converse(modelId=HAIKU, **CONVERSATION)


def test_claude_code_on_bedrock_is_one_run_and_stops_at_a_cap(tenant, tmp_path):
    example = examples("clouds.md")["Claude Code on Bedrock"]
    done = run(tenant, tmp_path, "sh", "-ec", example=example)
    assert done.returncode == 0, done.stdout
    assert measured_costs(tenant, 1) == [0.00935]
    assert tenant.calls()[0]["run_id"]
    cap(tenant)
    assert "[deterministic_only]" in run(tenant, tmp_path, "sh", "-ec", example=example).stdout


def test_a_stream_that_is_cut_has_no_figure_though_the_gateway_reports_one(tenant, scripts):
    whole = content(CASES["bedrock-invoke-stream"]["response"])
    stream = scripted("bedrock-invoke-stream")
    stream.body = [whole[:1200]]
    scripts[f"/model/{HAIKU}/invoke-with-response-stream"] = stream
    runtime(tenant).invoke_model_with_response_stream(modelId=HAIKU, body=json.dumps(HELLO))["body"].close()
    # The gateway reports in order, so the first call's record has come once the second is measured.
    runtime(tenant).converse(modelId=HAIKU, **CONVERSATION)
    eventually(lambda: tenant.calls()[0]["state"] == "measured")
    assert tenant.calls()[1]["state"] == "not_measured"


def test_another_model_is_invoked_with_its_own_body_through_a_wildcard(tenant, scripts):
    llama, counts = "meta.llama3-1-8b-instruct-v1:0", {"prompt_token_count": 1200, "generation_token_count": 300}
    scripts[f"/model/{llama}/invoke"] = Reply({"generation": "Hi", "stop_reason": "stop", **counts})
    runtime(tenant).invoke_model(modelId=llama, body=json.dumps({"prompt": "Hello", "max_gen_len": 500}))
    runtime(tenant).converse(modelId=HAIKU, **CONVERSATION)
    eventually(lambda: tenant.calls()[0]["state"] == "measured")
    assert tenant.calls()[1]["estimated_cost_usd"] == 0.00033


def test_a_guardrail_is_never_dropped_or_left_out_of_a_figure(tenant):
    client = runtime(tenant)
    with pytest.raises(botocore.exceptions.ClientError, match="cannot pass on x-amzn-bedrock-guardrail"):
        client.invoke_model(modelId=HAIKU, body=json.dumps(HELLO), **GUARDRAIL)
    client.converse(modelId=HAIKU, guardrailConfig=GUARDRAIL, **CONVERSATION)
    client.converse(modelId=HAIKU, **CONVERSATION)
    eventually(lambda: tenant.calls()[0]["state"] == "measured")
    assert tenant.calls()[1]["state"] == "not_measured"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", HELLO | {"model": "guarded"}),
        ("/v1/chat/completions", HELLO | {"model": "guarded", "stream": True}),
        ("/model/guarded/converse", CONVERSATION),
        ("/model/guarded/converse-stream", CONVERSATION),
    ],
)
def test_a_call_through_a_deployments_guardrail_has_only_a_floor(tenant, provider, scripts, path, body):
    scripts |= {name.replace(":", "%3A"): script for name, script in scripts.items()}
    reply = tenant.post(path, json=body)
    assert provider.seen[-1].body["guardrailConfig"] == GUARDRAIL
    eventually(lambda: tenant.call(reply)["evidence"]["source"] == "callback")
    call = tenant.call(reply)
    assert call["state"] == "not_measured"
    assert call["evidence"]["uncounted"] == ["guardrail"]
    assert call["evidence"]["floor_usd"] == 0.00935


def test_only_a_deployment_at_that_cloud_that_the_key_may_call_answers(server, tenant, provider):
    for model in ("us.anthropic.claude-opus-4-5-20251101-v1:0", "gemini-2.5-flash"):
        with pytest.raises(botocore.exceptions.ClientError, match="No deployment serves"):
            runtime(tenant).converse(modelId=model, **CONVERSATION)
    with server.tenant(models=["us.*"]) as limited, pytest.raises(botocore.exceptions.ClientError, match="'haiku'"):
        runtime(limited).converse(modelId=HAIKU, **CONVERSATION)
    assert provider.seen == []


def test_bedrocks_own_error_reaches_boto3_and_the_ledger(tenant, scripts):
    refusal = {"x-amzn-errortype": "ValidationException:http://internal.amazon.com/"}
    scripts[f"/model/{HAIKU}/converse"] = Reply({"message": "Too long."}, refusal, 400)
    with pytest.raises(botocore.exceptions.ClientError, match=r"ValidationException.*Too long"):
        runtime(tenant).converse(modelId=HAIKU, **CONVERSATION)
    assert tenant.calls()[0]["error"] == "400 ValidationException"


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_anthropics_client_for_each_cloud_streams_and_stops_at_a_cap(tenant, cloud):
    url = tenant.server.url
    if cloud == "bedrock":
        model, usd = HAIKU, 0.00935
        client = anthropic.AnthropicBedrock(base_url=url, api_key=tenant.key, aws_region="us-east-1")
    else:
        model, usd = VERTEX_HAIKU, 0.00297
        client = anthropic.AnthropicVertex(
            base_url=f"{url}/v1", access_token=tenant.key, region="global", project_id="p"
        )
    assert client.messages.create(model=model, **HELLO).content[0].text
    with client.messages.stream(model=model, **HELLO) as stream:
        assert stream.get_final_text()
    assert measured_costs(tenant, 2) == [usd] * 2
    cap(tenant)
    with pytest.raises(anthropic.APIStatusError, match="deterministic_only"):
        client.messages.create(model=model, **HELLO)


@pytest.mark.parametrize("with_project", [True, False])
def test_googles_client_reaches_vertex_and_not_the_gemini_api(tenant, provider, with_project):
    in_project = {"project": "p", "location": "global", "credentials": Credentials(tenant.key)}
    login = in_project if with_project else {"api_key": tenant.key}
    client = genai.Client(vertexai=True, http_options={"base_url": tenant.server.url}, **login)
    asked = {"model": "gemini-2.5-flash", "contents": "Hello"}
    assert client.models.generate_content(**asked).text == "benign"
    assert [chunk.text for chunk in client.models.generate_content_stream(**asked)] == ["benign"]
    assert measured_costs(tenant, 2) == [0.00111] * 2
    assert "/projects/ours/locations/us-east5/" in provider.seen[-1].path
    assert provider.seen[-1].headers["authorization"] == "Bearer googles-token"
    cap(tenant)
    with pytest.raises(genai.errors.ClientError, match="deterministic_only"):
        client.models.generate_content(**asked)


@pytest.mark.parametrize("name", ["bedrock-converse-stream", "bedrock-invoke-stream"])
def test_frames_are_read_alike_in_any_split(name):
    response, api = CASES[name]["response"], bedrock.INVOKE if "invoke" in name else bedrock.CONVERSE
    reader, whole = ReplyReader(api, 200, {"content-type": response["content_type"]}), content(response)
    assert b"".join(reader.feed(bytes([byte])) for byte in whole) + reader.finish() == whole
    assert reader.usage.tokens == 13_500
    assert reader.usage.other == {"cache_write_1h": 2000}


def test_bedrocks_real_replies_give_their_counts():
    if not (folder := ROOT.parent / "shared/cases").exists():
        pytest.skip("The recorded replies are not here.")
    lines = [
        line for file in ("other-routes", "providers") for line in (folder / f"{file}.jsonl").read_text().splitlines()
    ]
    cases = [case for case in map(json.loads, lines) if case["name"].startswith("bedrock-")]
    assert len(cases) == 11
    for case in cases:
        response, api = case["response"], bedrock.INVOKE if "invoke" in case["name"] else bedrock.CONVERSE
        reader = ReplyReader(api, response["status"], {"content-type": response.get("content_type", "")})
        reader.feed(content(response))
        reader.finish()
        assert (reader.usage is None) == ("error" in case["name"]), case["name"]
        if reader.usage:
            assert reader.usage.other == {}, case["name"]
        if reader.usage and "expect" in case:
            counts = {f"{kind}_tokens": getattr(reader.usage, kind) for kind in ("input", "output", "cache_read")}
            assert counts.items() <= case["expect"].items()


def test_the_gateway_sends_an_image_to_the_companys_own_address_for_openai(tenant, scripts):
    scripts["/v1/images/generations"] = Reply({"created": 1, "data": [{"b64_json": "aGk="}]})
    reply = tenant.post("/v1/images/generations", json={"model": "images", "prompt": "A network diagram"})
    assert reply.json()["data"][0]["b64_json"] == "aGk="
    assert tenant.call(reply)["evidence"]["route"].startswith("gateway")
