//! What every backend must do alike: one set of cases, run on each.
//!
//! All agents are real but ZCode, which is a fake. Starting OpenCode takes seconds, so each case
//! covers a whole topic on one server.

mod control;
mod delegation;
mod mcp_servers;
mod permissions;
mod sandbox;
mod sessions;
mod turns;

/// Makes a module for a backend, with a test for each case.
macro_rules! suite {
    ($name:ident, $backend:ident, $attribute:meta, [$($more:tt)*]) => {
        suite!(@tests $name, $backend, $attribute,
            turns::a_turn_is_reported_exactly
            turns::a_failed_turn_never_gives_an_earlier_answer
            turns::nothing_outlives_its_run_or_its_bridge
            control::guidance_arrives_when_promised
            control::a_run_can_be_stopped_in_every_state
            sessions::a_thread_outlives_its_bridge
            sessions::a_thread_branches_and_compacts
            permissions::the_policy_holds
            permissions::the_caller_settles_requests
            delegation::budgets_stop_a_run
            delegation::a_worktree_keeps_a_run_apart
            sandbox::the_kernel_confines_the_shell
            $($more)*
        );
    };
    (@tests $name:ident, $backend:ident, $attribute:meta, $($topic:ident::$case:ident)*) => {
        mod $name {
            $(
                #[test]
                #[$attribute]
                fn $case() {
                    super::$topic::$case(bridge_tests::Rig::new(bridge_tests::Backend::$backend));
                }
            )*
        }
    };
}

suite!(real_pi, Pi, ignore = "needs Pi, and what else tests/run installs", [
    mcp_servers::a_run_gets_the_servers_that_it_names
    mcp_servers::pi_reaches_tools_by_each_exposure
]);
suite!(real_opencode, OpenCode, ignore = "needs OpenCode, and what else tests/run installs", [
    mcp_servers::slow_and_redirected_servers_are_there_before_the_prompt
    mcp_servers::a_run_gets_the_servers_that_it_names
    permissions::subagents_and_questions_come_to_the_host
]);
suite!(real_opencode_2, OpenCode2, ignore = "needs OpenCode 2, and what else tests/run installs", [
    mcp_servers::slow_and_redirected_servers_are_there_before_the_prompt
    mcp_servers::a_run_gets_the_servers_that_it_names
    permissions::subagents_and_questions_come_to_the_host
]);
suite!(real_claude, Claude, ignore = "needs Claude Code, and what else tests/run installs", [
    mcp_servers::a_run_gets_the_servers_that_it_names
    permissions::subagents_and_questions_come_to_the_host
]);
suite!(
    real_codex,
    Codex,
    ignore = "needs Codex, and what else tests/run installs",
    [mcp_servers::a_run_gets_the_servers_that_it_names]
);
suite!(
    fake_zcode_old,
    ZCodeOld,
    ignore = "needs git, bubblewrap and Node",
    [mcp_servers::a_run_gets_the_servers_that_it_names]
);
suite!(
    fake_zcode_new,
    ZCodeNew,
    ignore = "needs git, bubblewrap and Node",
    [mcp_servers::a_run_gets_the_servers_that_it_names]
);
