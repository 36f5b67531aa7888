//! What is particular to AF_XDP, on veth pairs. Each case has namespaces of its own, and needs root.

mod attaching;
mod bench;
mod lifecycle;
mod refusals;
mod sharing;
mod traffic;
mod workers;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::bench::Bench;

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => {
        vec![$(Trial::test(stringify!($case), || {
            $module::$case(&Bench::new());
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    let cases = cases![
        sharing::the_port_answers_for_its_address_and_the_kernel_for_its_own,
        sharing::echo_answers_linux_and_sees_nothing_that_is_for_the_kernel,
        sharing::a_port_with_an_address_takes_only_ip_and_arp_for_it,
        sharing::checksums_that_the_peers_kernel_left_open_are_finished,
        sharing::echo_answers_a_sender_on_this_host_through_a_bridge_or_a_macvlan,
        sharing::a_port_with_an_address_takes_priority_tags_and_rival_claims,
        sharing::memberships_open_the_interfaces_filter_and_end_with_the_port,
        sharing::the_tcp_example_echoes_to_linux,
        traffic::every_frame_of_four_queues_is_received_or_counted,
        traffic::fwd_carries_frames_between_two_interfaces,
        traffic::frames_cross_to_another_kind_of_port_and_back_however_they_are_trimmed,
        traffic::frames_over_the_ports_mtu_are_counted,
        workers::each_of_four_workers_calls_linux_and_is_woken_by_the_others,
        lifecycle::a_killed_process_leaves_nothing_and_the_next_starts_at_once,
        lifecycle::the_link_going_and_returning_are_events_and_traffic_resumes,
        lifecycle::a_removed_interface_is_gone_and_its_frames_come_back,
        lifecycle::a_program_fails_when_its_interface_is_removed,
        attaching::queues_that_appear_as_the_program_is_attached_are_found,
        attaching::opening_waits_for_a_link_that_drops_as_the_program_is_attached,
        attaching::frames_on_a_queue_that_the_port_does_not_hold_are_counted,
        attaching::a_drivers_refusal_of_native_mode_is_reported_with_a_fix_that_works,
        refusals::an_absent_down_or_unsuitable_interface_is_named,
        refusals::a_large_mtu_gets_a_fix_that_works,
        refusals::a_mismatch_of_queues_gets_a_fix_that_works,
        refusals::another_program_on_the_interface_is_left_alone,
        refusals::an_ordinary_user_is_told_which_capabilities_and_how_much_memory,
        refusals::an_arena_for_another_kind_of_port_is_refused,
    ];
    libtest_mimic::run(&Arguments::from_args(), cases).exit_code()
}
