//! Starting the server and opening a run.

use adapter_sdk::testing::session_request;
use adapter_sdk::{Action, FailureCode, Model, SessionRequest, Value, json};

use crate::stand_in::{StandIn, rule};

const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";

#[test]
fn the_users_settings_and_proxy_exceptions_are_kept() {
    let mut server = StandIn::new();
    let kept = "// mine\r\n\"permission\": {\"z\": \"deny\", \"a\": \"ask\"}";
    let content = format!("\u{feff}{{{kept}}}");
    server.texts.insert(CONTENT.into(), content);
    server.texts.insert("NO_PROXY".into(), "corp.example".into());
    server.open(session_request()).unwrap();
    let content = server.variable(CONTENT).unwrap();
    assert!(content.contains(kept), "{content}");
    assert_eq!(server.variable("no_proxy").unwrap(), "corp.example,127.0.0.1,localhost,::1");
    assert_eq!(server.spawns.len(), 1);
    let holds_keys = |path: &str| path.starts_with("/config") || path == "/mcp";
    assert!(server.sent.iter().all(|request| request.confidential == holds_keys(&request.path)));
}

#[test]
fn broken_settings_are_named_but_not_quoted() {
    for content in [r#"{"apiKey": "sk-secret" !"#, r#""sk-secret""#] {
        let mut server = StandIn::new();
        server.texts.insert(CONTENT.into(), content.into());
        let message = server.open(session_request()).unwrap_err().message;
        assert!(message.contains(CONTENT) && !message.contains("sk-secret"), "{message}");
    }
}

#[test]
fn the_server_starts_again_for_agents_and_hidden_tools_that_it_did_not_expect() {
    let mut server = StandIn::new();
    server.agents[0].1.push(rule("webfetch", "*", "deny"));
    server.agents.push(("my \"own\"", vec![rule("*", "*", "deny"), rule("edit", "*", "allow")]));
    server.open(session_request()).unwrap();
    assert_eq!((server.spawns.len(), server.kills), (2, 1));
    let overlay = &server.plugin_options()["overlay"];
    assert_eq!(overlay["build"][2], json!(["webfetch *", "deny"]));
    assert_eq!(overlay["my \"own\""], json!([["* *", "deny"], ["edit *", "ask"]]));
}

#[test]
fn tools_that_a_run_cannot_use_are_hidden() {
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let read_only = SessionRequest { read_only: true, ..session_request() };
    for (request, hidden) in [
        (session_request(), &[][..]),
        (SessionRequest { shell: false, ..read_only.clone() }, &["bash", "deploy", "edit"]),
        (read_only, &["deploy", "edit"]),
        // As version 2 names them.
        (
            SessionRequest {
                denied_tools: names(&["shell", "subagent", "execute"]),
                ..session_request()
            },
            &["bash", "task"],
        ),
        (
            SessionRequest { denied_tools: names(&["Write", "DEP*"]), ..session_request() },
            &["deploy", "edit"],
        ),
        (
            SessionRequest {
                allowed_tools: names(&["Read", "write", "task"]),
                ..session_request()
            },
            &["bash", "deploy", "question"],
        ),
    ] {
        let mut server = StandIn::new();
        server.open(request).unwrap();
        let rules: Value = hidden.iter().map(|name| rule(name, "*", "deny")).collect();
        assert_eq!(server.bodies("/session")[0]["permission"], rules);
    }
}

#[test]
fn what_opencode_would_ignore_is_refused() {
    let refusal = |request| StandIn::new().open(request).unwrap_err().code;
    let request = SessionRequest { denied_tools: vec!["shel".into()], ..session_request() };
    assert!(matches!(refusal(request), FailureCode::Invalid));
    let request = SessionRequest { thought_level: Some("hard".into()), ..session_request() };
    assert!(matches!(refusal(request), FailureCode::Invalid));
    let request = SessionRequest { model: Some(Model::new("mock", "none")), ..session_request() };
    assert!(matches!(refusal(request), FailureCode::ModelNotReady));
    let request = SessionRequest { thread_id: Some("../config".into()), ..session_request() };
    assert!(matches!(refusal(request), FailureCode::NotFound));
}

#[test]
fn an_unknown_major_version_is_named_and_not_started() {
    let mut server = StandIn::new();
    server.version = "opencode v3.0.1";
    let message = server.open(session_request()).unwrap_err().message;
    assert!(message.contains("OpenCode 3.0.1 is a major version"), "{message}");
    assert!(server.spawns.is_empty());
}

#[test]
fn the_last_version_is_assumed_only_until_the_server_denies_it() {
    // Where the server confirms it, what `--version` would say is never heard.
    for (serving, opens) in [("1.19.5", true), ("3.0.1", false)] {
        let mut server = StandIn::new();
        server.version = "3.0.1";
        server.texts.insert("/home/user/data/last-version".into(), "1.19.5".into());
        server.route("GET /global/health", json!({"version": serving}));
        let command = server.command(adapter_sdk::Action::Open(session_request()));
        assert_eq!((server.spawns.len(), server.kills), (1, usize::from(!opens)));
        let refusal = server.harness.answer(command).and_then(Result::err);
        assert_eq!(refusal.is_none(), opens, "{refusal:?}");
        assert!(refusal.is_none_or(|it| it.message.contains("OpenCode 3.0.1 is a major")));
    }
}

#[test]
fn the_model_that_was_picked_last_is_not_replaced_when_it_is_gone() {
    for (settings, opens) in [(json!({}), false), (json!({"model": "mock/scripted"}), true)] {
        let mut server = StandIn::new();
        let picks = json!({"recent": [{"providerID": "gone", "modelID": "old"}]});
        server.texts.insert("/state/model.json".into(), picks.to_string());
        server.route("GET /config", settings);
        let refusal = server.open(session_request()).err().map(|failure| failure.code);
        assert_eq!(refusal, (!opens).then_some(FailureCode::ModelNotReady));
    }
}

#[test]
fn the_level_in_force_is_reported_and_sent() {
    let mut server = StandIn::new();
    let opened = server
        .open(SessionRequest { thought_level: Some("max".into()), ..session_request() })
        .unwrap();
    assert_eq!((opened.thought_level.as_deref(), opened.priced), (Some("high"), Some(true)));
    server.prompt();
    assert_eq!(server.bodies("/prompt_async")[0]["variant"], "high");
}

#[test]
fn an_instance_is_renewed_only_if_it_had_processes_and_has_no_run() {
    let mine = json!({"mine": {"status": "connected"}});
    for (mcp, is_released, disposals) in
        [(&mine, true, 1), (&json!({}), true, 0), (&mine, false, 0)]
    {
        let mut server = StandIn::new();
        server.route("GET /mcp", mcp.clone());
        server.open(session_request()).unwrap();
        if is_released {
            server.command(Action::Release);
        }
        let open = server.harness.command_of(Some(2), Action::Open(session_request()));
        server.serve();
        assert_eq!(server.bodies("/instance/dispose").len(), disposals);
        server.event("server.instance.disposed", json!({"directory": "/workspace"}));
        assert!(matches!(server.harness.answer(open), Some(Ok(_))));
    }
}

#[test]
fn a_session_that_would_work_in_another_directory_is_moved_or_refused() {
    for (cwd, stored, moves, opens) in [
        ("/100%/a%20b", "/100%/a%20b", 0, true),
        ("/a%ff", "/a%ff", 0, true),
        ("/a%20b", "/a%20b/%/..", 1, true),
        ("/a%20b", "/a%20b", 1, false),
    ] {
        let mut server = StandIn::new();
        server.route("POST /session", json!({"id": "ses_1", "directory": cwd}));
        server.route("GET /session/ses_1", json!({"id": "ses_1", "directory": stored}));
        let opened = server.open(SessionRequest { cwd: cwd.into(), ..session_request() });
        assert_eq!((server.bodies("/move-session").len(), opened.is_ok()), (moves, opens), "{cwd}");
    }
}
