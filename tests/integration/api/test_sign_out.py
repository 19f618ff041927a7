"""Signing out revokes a browser session in every API process."""

import time

from sqlalchemy import event

from examlens.core.settings import Settings
from examlens.storage.sessions import is_session_revoked, revoke_session
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process

PATH = "/v1/datasets"


def create_session_headers(api):
    """Return the headers of a new session's token, and of one of its link cookies."""
    bearer = {"Authorization": f"Bearer {expect_json(api.post('/browser-session'))['token']}"}
    response = api.post("/browser-session/link-cookie", params={"path": PATH}, headers=bearer)
    cookie = expect_json(response)
    return bearer, {"Authorization": "", "Cookie": f"{cookie['name']}={cookie['value']}"}


def test_signing_out_revokes_only_that_session_in_every_process(two_process_apis):
    first_api, _ = two_process_apis
    session, other_session = create_session_headers(first_api), create_session_headers(first_api)

    def get_statuses(credentials):
        return {
            api.get(PATH, headers=headers).status_code
            for api in two_process_apis
            for headers in credentials
        }

    assert get_statuses(session) == {200}
    assert first_api.delete("/browser-session", headers=session[0]).status_code == 204
    assert get_statuses(session) == {401}
    assert get_statuses([*other_session, {}]) == {200}
    for api in two_process_apis:
        expect_json(api.post("/browser-session", headers=session[0]), 401)
    assert first_api.delete("/browser-session", headers=other_session[0]).status_code == 204
    assert get_statuses([*session, *other_session]) == {401}


def test_a_request_with_a_key_does_not_query_the_revocations(tmp_path):
    with serve_in_process(Settings(data_dir=tmp_path, api_keys="office:read:secret")) as client:
        api, statements = client.with_key("secret"), []
        bearer, _ = create_session_headers(api)
        engine = client.app.state.service.database.engine
        event.listen(engine, "before_execute", lambda _, query, *__: statements.append(str(query)))
        for headers, expected_count in (({}, 0), (bearer, 1)):
            expect_json(api.get(PATH, headers=headers))
            assert sum("revoked_sessions" in text for text in statements) == expected_count


def test_a_revocation_is_idempotent_and_is_deleted_a_day_after_its_expiry(tmp_path):
    with serve_in_process(Settings(data_dir=tmp_path)) as client:
        database = client.app.state.service.database
        for session_id, expired_hours in (("old", 25), ("recent", 23), ("new", -1), ("new", -1)):
            revoke_session(database, session_id, time.time() - 3600 * expired_hours)
        is_revoked = [is_session_revoked(database, name) for name in ("old", "recent", "new")]
        assert is_revoked == [False, True, True]
