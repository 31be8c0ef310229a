"""What lies between Penstock and ClickHouse can neither pass for it nor change what an insert does."""

import pytest

from harness import wait_until

PAGE = b"<html><title>Sign in</title></html>"
FOREIGN = "is not ClickHouse's answer"
# Those that chproxy passes on. It gives each query an id of its own.
LISTED = ("query", "database", "default_format", "compress", "decompress", "extremes", "result_overflow_mode")


@pytest.fixture
def proxy(rig):
    rig.topic().produce_events(5)
    rig.table()
    return rig.proxy()


def without(name):
    return lambda params: {key: value for key, value in params.items() if key != name}


def only_listed(params):
    return {key: value for key, value in params.items() if key in LISTED}


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
@pytest.mark.parametrize(
    ("status", "body", "named"),
    [(200, PAGE, "status 200"), (200, b"", "status 200"), (204, b"", "204 No Content"), (302, b"", "302 Found")],
)
def test_a_gateways_reply_to_an_insert_is_no_success(rig, proxy, delivery, status, body, named):
    gateway = proxy.answer("insert", status, body, times=2)

    said = rig.load(rig.config(via=proxy, delivery=delivery)).stderr

    assert len(gateway.struck) == 2
    assert FOREIGN in said
    assert named in said
    rig.assert_exactly_once()


@pytest.mark.parametrize("step", ["read", "blob", "prepare", "settle"])
@pytest.mark.parametrize(("body", "named"), [(PAGE, "Sign in"), (b"", "an empty body")])
def test_a_gateways_reply_is_neither_no_rows_nor_a_write(rig, proxy, step, body, named):
    gateway = proxy.answer(step, 200, body, where=lambda _: bool(proxy.requests("create")))
    config = rig.config(via=proxy)

    said = rig.load(config).stderr

    assert gateway.struck
    assert named in said
    assert "is unavailable" not in said
    assert [row["next"] for row in rig.status(config)["partitions"]] == [5]
    rig.assert_exactly_once()


def test_a_blob_that_a_gateway_took_is_sent_again(rig, proxy):
    gateway = proxy.answer("blob", 200, b"", where=lambda request: request.sql.startswith("INSERT"))

    rig.load(rig.config(via=proxy))

    assert [request.data for request in proxy.requests("blob")].count(gateway.wait().data) == 2


def test_a_table_that_a_gateway_did_not_make_is_not_taken_as_made(rig, proxy):
    proxy.answer("define", 200, PAGE)

    assert "Sign in" in rig.penstock("check", rig.config(via=proxy), code=78).stdout


@pytest.mark.parametrize("step", ["insert", "peek"])
def test_a_cached_reply_is_not_the_answer_to_a_later_request(rig, proxy, step):
    host = rig.host(rig.config(via=proxy))
    rig.wait_until_settled()
    earlier = wait_until(lambda: [request for request in proxy.requests(step) if request.status], "a reply")[0]
    cache = proxy.answer(step, 200, earlier.reply, earlier.reply_headers)
    rig.topics[0].produce_events(5)

    cache.wait()
    assert "another request" in host.wait_for(FOREIGN)
    rig.wait_until_settled()
    rig.assert_exactly_once()


def test_an_exception_after_a_status_of_200_is_no_success(rig, proxy):
    exception = b"Code: 210. DB::NetException: Connection reset by peer. (NETWORK_ERROR) (version 25.8.1.1)\n"
    late = proxy.answer("insert", 200, exception, [("X-ClickHouse-Summary", '{"read_rows":"5"}')])

    rig.load(rig.config(via=proxy))

    assert late.struck
    rig.assert_exactly_once()


@pytest.mark.parametrize(
    "name", ["insert_deduplication_token", "query_id", "wait_end_of_query", "keeper_map_strict_mode", "async_insert"]
)
def test_a_proxy_that_drops_a_parameter_is_refused(rig, proxy, name):
    proxy.rewrite = without(name)
    config = rig.config(via=proxy)

    assert f"drops or rewrites {name}" in rig.penstock("check", config, code=78).stdout
    assert name in rig.load(config, code=78).output
    assert rig.count() == 0


def test_a_proxy_that_drops_the_token_of_inserts_alone_is_refused(rig, proxy):
    proxy.rewrite = lambda params: without("insert_deduplication_token")(params) if "query" in params else params

    assert "left 2 rows" in rig.penstock("check", rig.config(via=proxy), code=78).stdout


def test_a_proxy_that_passes_only_listed_parameters_serves_at_least_once_alone(rig, proxy):
    proxy.rewrite = only_listed

    assert "insert_deduplication_token" in rig.penstock("check", rig.config(via=proxy), code=78).stdout
    rig.load(rig.config(via=proxy, delivery="at-least-once"))
    rig.assert_exactly_once()


@pytest.mark.parametrize("change", [{"insert_deduplication_token": "same"}, {"deduplicate_insert_select": "disable"}])
def test_settings_that_are_rewritten_after_the_preflight_change_nothing(rig, proxy, change):
    rig.host(rig.config(via=proxy))
    rig.wait_until_settled()
    proxy.rewrite = lambda params: params | change
    lost = proxy.drop("insert", at="reply")
    for _ in range(2):
        rig.topics[0].produce_events(5)
        rig.wait_until_settled()

    assert lost.struck
    rig.assert_exactly_once()


def test_no_insert_starts_while_its_query_id_is_dropped(rig, proxy):
    host = rig.host(rig.config(via=proxy))
    rig.wait_until_settled()
    proxy.rewrite = without("query_id")
    rig.topics[0].produce_events(5)

    host.wait_for("drops or rewrites the parameter query_id")
    assert rig.count() == 5
    proxy.rewrite = None
    rig.wait_until_settled()
    rig.assert_exactly_once()
