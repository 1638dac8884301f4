import asyncio
import json
import logging
from functools import cache

import httpx
import numpy as np
import pytest
from fastapi.middleware.trustedhost import TrustedHostMiddleware

import foldwise as fw
from foldwise.serve.app import create_app
from foldwise.serve.service import Service
from tests.fitted.make_fixtures import COVERAGE, FORMAT_1, answers

ROWS = json.loads((FORMAT_1 / "rows.json").read_text())
ROW, SECRET = ROWS[-3], "4111-secret"


@cache
def app_of(name):
    return create_app(FORMAT_1 / f"{name}.fw", max_body_mb=0.1)


def ask(*requests, app=None, method="POST", path="/predict"):
    """Send the requests at once. A dict goes as JSON."""

    async def send():
        transport = httpx.ASGITransport(app or app_of("ensemble"))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            bodies = [json.dumps(body) if isinstance(body, dict) else body for body in requests]
            return await asyncio.gather(*(client.request(method, path, content=body) for body in bodies))

    return asyncio.run(send())


@pytest.mark.parametrize("name", ["ensemble", "boosting", "boosting-crosses"])
def test_answers_are_the_models(name):
    model = fw.load(FORMAT_1 / f"{name}.fw")
    found, expected = (
        ask({"rows": ROWS, "coverage": COVERAGE, "reasons": 2}, app=app_of(name))[0].json(),
        answers(model, ROWS),
    )
    expected["reasons"] = model.explain(ROWS, reasons=2).predictions["reasons"].to_list()
    if model.classes is not None:
        assert found.pop("classes") == model.classes.tolist()
        expected["sets"] = [model.classes[chosen].tolist() for chosen in expected["sets"]]
    assert "'town' has new categories, such as 'Atlantis'" in " ".join(found.pop("warnings"))
    assert found == expected


def test_requests_that_arrive_together_get_their_own_answers_from_one_batch(monkeypatch):
    bodies = [{"rows": ROWS[:3]}, {"rows": [ROW | {"size": []}]}, {"rows": ROWS[3:4]}, {"rows": ROWS[4:]}]
    alone, sizes, predict = [ask(body)[0] for body in bodies], [], Service.predict
    monkeypatch.setattr(Service, "predict", lambda self, values: sizes.append(len(values)) or predict(self, values))
    for one, other in zip(alone, ask(*bodies), strict=True):
        one, other = one.json(), other.json()
        np.testing.assert_allclose(one.pop("probabilities", 0), other.pop("probabilities", 0))
        assert one == other
    assert len(ROWS) in sizes


def test_a_failure_spares_other_requests_and_logs_no_cell(monkeypatch, caplog):
    app_of("ensemble")
    predict = Service.predict

    def failing(self, values):
        if SECRET in str(values):
            raise KeyError(str(values))
        return predict(self, values)

    monkeypatch.setattr(Service, "predict", failing)
    caplog.set_level(logging.DEBUG)
    rows = [ROW | {"town": town} for town in ("new town", SECRET)]
    responses = ask(*({"rows": [row]} for row in rows), {"rows": [ROW | {"size": SECRET}]})
    assert [response.status_code for response in responses] == [200, 500, 422]
    assert "failed with KeyError" in caplog.text
    assert SECRET not in caplog.text and "new town" not in caplog.text


@pytest.mark.parametrize(
    ("body", "loc", "cause"),
    [
        ({"rows": [ROW, ROW | {"size": "big"}]}, ["rows", 1, "size"], "'size' has 'big' in row 2"),
        ({"rows": [ROW | {"seen": "2024-02-30"}]}, ["rows", 0, "seen"], "not a date"),
        ({"rows": [ROW | {"price": "2,5"}, ROW | {"price": "1.5"}]}, ["rows", 1, "price"], "way. Send a JSON number"),
        ({"rows": [ROW | {"seen": True}]}, ["rows", 0, "seen"], "not a date"),
        ({"rows": [ROW | {"plan": {"a": 1}}]}, ["rows", 0, "plan"], "has a dict"),
        ({"rows": [ROW, {}]}, ["rows", 1, "size"], "no column 'size'"),
        ({"rows": [3]}, ["rows", 0], "int in row 1"),
        ({"rows": []}, ["rows"], "empty"),
        (ROW, ["rows"], "no list of rows"),
        ({"rows": [ROW], "colour": 1}, ["colour"], "no option"),
        ({"rows": [ROW], "coverage": 90}, ["coverage"], "between 0 and 1"),
        ({"rows": [ROW], "coverage": 0.9999999}, ["coverage"], "cannot vouch"),
        ({"rows": [ROW], "reasons": -1}, ["reasons"], "from 0 to"),
        ({"rows": [ROW], "reasons": 1.5}, ["reasons"], "from 0 to"),
        ({"rows": [ROW], "reasons": True}, ["reasons"], "from 0 to"),
        ({"rows": [ROW], "coverage": "0.9"}, ["coverage"], "between 0 and 1"),
        ({"rows": [ROW], "coverage": float("nan")}, ["coverage"], "between 0 and 1"),
        (b"[1]", ["rows"], "no list of rows"),
        (b"", [], "not JSON"),
        (b"[" * 50_000, [], "not JSON"),
        (b'{"rows": [{"\xff": 1}]}', [], "not JSON"),
        (b'{"rows": [{"a": "\\ud800"}]}', [], "not JSON"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_mistake_gets_422_with_its_loc(body, loc, cause):
    (response,) = ask(body)
    (detail,) = response.json()["detail"]
    assert (response.status_code, detail["loc"]) == (422, ["body", *loc])
    assert cause in detail["msg"]


def test_a_refused_option_is_not_quoted_and_a_whole_float_is_a_count():
    responses = ask({"rows": SECRET}, *({"rows": [ROW], name: SECRET} for name in ("coverage", "reasons", "colour")))
    assert [(response.status_code, SECRET in response.text) for response in responses] == [(422, False)] * 4
    assert len(ask({"rows": [ROW], "reasons": 2.0, "coverage": None})[0].json()["reasons"][0]) == 2


@pytest.mark.parametrize("name", ["ensemble", "boosting", "boosting-crosses"])
def test_the_document_describes_every_part_of_an_answer(name):
    schema, app = app_of(name).openapi()["components"]["schemas"]["Answer"], app_of(name)
    plain, full = ask({"rows": ROWS}, {"rows": ROWS, "coverage": COVERAGE, "reasons": 1}, app=app)
    assert (set(plain.json()), set(full.json())) == (set(schema["required"]), set(schema["properties"]))
    assert schema["properties"]["predictions"]["items"].get("enum") == plain.json().get("classes")


@pytest.mark.parametrize("cell", [10**400, -(2**127), 2**64, 1e308, float("inf"), float("nan"), "\x00", True])
def test_no_scalar_fails_the_server(cell):
    bodies = [{"rows": [ROW, ROW | {name: cell}, ROW | {name: 0.5e-9}]} for name in ROW]
    assert {response.status_code for response in ask(*bodies)} <= {200, 422}


def test_a_body_past_the_limit_gets_413_before_it_is_read():
    sent = []

    async def endless():
        while True:
            sent.append(1)
            yield b" " * 10_000

    responses = ask(b" " * 100_001, endless(), {"rows": [{}] * 10_001}, {"rows": [{}] * 101, "reasons": 1})
    assert [response.status_code for response in responses] == [413] * 4
    assert len(sent) == 11


def test_added_middleware_sees_predictions_too():
    app = create_app(FORMAT_1 / "baseline.fw")
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["test"])
    statuses = [
        ask({"rows": [ROW]}, app=app, path=f"http://{host}/predict")[0].status_code for host in ("test", "other")
    ]
    assert statuses == [200, 400]


def test_the_service_describes_itself_without_training_values():
    health, model, document, page, wrong = (
        ask(None, method="GET", path=path)[0] for path in ("/health", "/model", "/openapi.json", "/docs", "/predict")
    )
    assert (health.json(), page.status_code, wrong.status_code) == ({"status": "ok"}, 200, 405)
    assert model.json()["columns"] == fw.load(FORMAT_1 / "ensemble.fw").summary()["columns"]
    schemas = document.json()["components"]["schemas"]
    assert schemas["Row"]["required"] == list(ROW)
    assert ask(schemas["Question"]["examples"][0])[0].status_code == 200
    assert "basic" not in model.text + document.text + page.text
    assert all(f"<th>{name}</th>" in page.text for name in ROW)
    assert "//" not in page.text  # it names no other host
