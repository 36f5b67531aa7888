//! Shared memory between real processes. What endpoints do on it is in the `reliable` suite.
//!
//! Cases fork, so they run one at a time, on the only thread.

mod attaching;
mod child;
mod crowds;
mod faults;
mod load;
mod node;
mod windows;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => {
        [$((concat!(stringify!($module), "::", stringify!($case)), $module::$case as fn())),*]
    };
}

fn main() -> ExitCode {
    let cases = cases![
        attaching::another_users_process_is_refused_or_reached_by_the_network,
        attaching::a_caller_of_another_user_or_version_gets_its_reason_and_no_memory,
        attaching::a_peer_with_no_descriptor_left_says_so,
        attaching::ordinary_users_need_no_file_and_a_killed_one_leaves_nothing,
        attaching::a_forked_child_that_exits_leaves_the_traffic_alone,
        attaching::a_closed_endpoint_refuses_callers_while_a_forked_child_has_its_socket,
        attaching::a_pair_costs_memory_only_as_it_is_used,
        crowds::thirty_two_processes_on_two_cores_exchange_all_to_all,
        crowds::the_pools_of_all_a_ranks_peers_share_one_budget,
        crowds::a_stream_takes_over_the_pool_of_a_peer_that_has_gone_idle,
        crowds::local_and_lossy_peers_agree_on_a_counter_and_on_order,
        crowds::a_sleeper_is_woken_however_its_sleep_and_a_send_are_timed,
        crowds::an_idle_peer_is_heard_while_another_is_busy,
        faults::a_peer_that_is_killed_under_load_fails_alone_and_is_freed,
        faults::a_peer_that_is_stopped_under_load_holds_up_nobody_and_resumes,
        faults::only_a_peer_that_does_not_poll_is_failed_for_silence,
        faults::after_any_instruction_of_a_sender_each_message_is_whole_or_absent,
        faults::a_peer_that_writes_rubbish_into_its_lanes_harms_only_itself,
        windows::a_mapped_window_is_used_while_its_owner_is_stopped,
        windows::a_mapped_window_keeps_its_rights_its_bounds_and_its_place_in_the_order,
        windows::only_an_allocated_region_of_a_local_peer_can_be_mapped,
    ];
    let trials = cases.map(|(name, case)| {
        Trial::test(name, move || {
            case();
            Ok(())
        })
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}
