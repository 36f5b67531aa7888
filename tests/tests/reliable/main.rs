//! Reliable and connected endpoints, through the public API.
//!
//! A case takes a [`Bed`], and runs on every [rig](rigs::RIGS) that has what it needs. Those that
//! inject faults make their own.

mod atomics;
mod bed;
mod cancelling;
mod churn;
mod closing;
mod completions;
mod connections;
mod costs;
mod crowds;
mod fairness;
mod forgeries;
mod host;
mod huge;
mod limits;
mod liveness;
mod lives;
mod losses;
mod matching;
mod memory;
mod messages;
mod outages;
mod peers;
mod rigs;
mod store;
mod waiting;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::bed::Bed;

/// What a case may need of its rig.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    /// Messages go in packets of the reliable protocol.
    Packets,
    /// The ground allocates nothing while workers are polled.
    OwnMemory,
    /// Workers can run on threads of their own, and sleep.
    RealTime,
}

type Cases<F = fn(&Bed)> = &'static [(&'static str, F)];

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => {
        &[$((concat!(stringify!($module), "::", stringify!($case)), $module::$case)),*]
    };
}

const EVERYWHERE: Cases = cases![
    messages::sizes_at_each_limit_and_either_side_arrive_whole,
    messages::a_long_message_is_truncated_and_the_next_is_whole,
    messages::a_short_message_leaves_the_rest_of_its_buffer_alone,
    messages::empty_messages_need_no_buffer,
    messages::an_inject_is_copied_before_it_returns_and_has_a_limit,
    messages::parts_are_gathered_and_scattered,
    messages::completion_data_comes_with_its_message,
    messages::an_endpoint_sends_to_itself,
    messages::a_lone_send_arrives_though_its_sender_stops_polling,
    messages::what_is_not_supported_is_refused_with_its_buffer,
    matching::a_message_goes_to_the_oldest_receive_that_its_tag_fits,
    matching::stored_messages_keep_their_order_as_masks_come_into_use,
    matching::many_receives_can_be_cancelled_in_any_order_while_others_match,
    matching::messages_of_every_length_match_in_the_order_sent,
    matching::a_directed_receive_waits_for_its_source_and_any_other_takes_a_stranger,
    matching::a_peek_leaves_its_message_and_a_claim_keeps_it_from_others,
    matching::a_claimed_message_can_be_discarded,
    matching::a_cancel_at_any_step_of_arrival_gives_one_completion,
    matching::a_multi_receive_fills_its_region_and_is_released,
    matching::a_multi_receive_reports_its_release_even_if_silent_or_cancelled,
    matching::endpoints_on_one_port_take_only_their_own_messages,
    matching::endpoints_can_share_one_set_of_receives,
    store::a_full_store_holds_its_sender_back_and_all_arrive_in_order,
    store::a_full_store_does_not_block_a_message_that_has_a_receive,
    store::a_repeated_peek_finds_a_message_that_its_sender_holds,
    store::one_peers_flood_does_not_block_anothers_messages,
    completions::sends_whose_queue_is_not_read_are_in_the_end_told_to_try_again,
    completions::ten_thousand_receives_complete_through_a_queue_of_a_hundred,
    completions::fence_inject_and_completion_flags_keep_their_meanings_in_every_combination,
    completions::a_flush_completes_after_all_before_it,
    completions::counters_count_silent_successes_and_failures_apart,
    completions::receives_can_report_to_a_queue_of_their_own,
    completions::closing_an_endpoint_cancels_each_operation_once,
    memory::writes_and_reads_of_every_size_touch_only_their_bytes,
    memory::a_bad_key_or_offset_is_denied_and_changes_nothing,
    memory::a_region_allows_only_its_rights,
    memory::a_denial_fails_one_operation_and_not_its_neighbours,
    memory::a_region_can_have_a_chosen_key_and_base,
    memory::keys_follow_no_pattern_within_a_worker_or_between_two,
    memory::a_region_that_is_closed_in_mid_transfer_is_left_alone,
    memory::the_target_counts_accesses_and_reports_those_with_data,
    memory::writes_with_data_wait_for_their_target_to_read_its_queue,
    memory::both_sides_read_from_each_other_with_every_pool_at_its_minimum,
    atomics::every_atomic_works_on_every_type,
    atomics::an_atomic_that_makes_no_sense_is_refused,
    atomics::fetch_adds_from_several_peers_each_get_a_value_of_their_own,
    connections::a_connection_opens_carries_messages_and_shuts_down_again_and_again,
    connections::connection_data_has_a_limit,
    connections::a_reject_carries_its_data_and_a_second_try_can_succeed,
    connections::a_full_backlog_or_no_listener_rejects,
    connections::crossed_connects_make_one_connection,
    connections::a_connection_on_an_endpoint_of_its_own_outlives_the_listener,
    connections::requests_wait_for_room_in_the_event_queue,
    connections::connecting_again_at_once_loses_nothing_that_the_peer_had_sent,
    connections::a_peer_stays_with_its_endpoint_until_its_last_connections_traffic_has_ended,
    peers::a_peer_with_another_job_key_is_refused_and_one_with_ours_is_not,
    peers::when_a_peer_closes_each_operation_that_waits_for_it_fails_once,
    peers::a_peer_that_is_removed_can_be_inserted_again,
    peers::strangers_that_have_gone_make_way_for_new_ones,
    peers::a_full_table_of_peers_refuses_a_stranger,
    peers::a_peer_that_does_not_poll_holds_up_nobody_else,
    lives::a_private_endpoint_admits_only_those_who_have_its_address_bytes,
    lives::an_endpoint_can_have_a_job_key_of_its_own,
    lives::the_bytes_of_a_picked_address_do_not_reach_the_next_to_have_it,
    lives::a_reply_reaches_only_the_life_that_asked,
    lives::each_connection_is_a_peer_of_its_own,
    lives::a_receive_from_a_peer_that_has_closed_fails_unless_that_comes_back,
    closing::an_endpoint_that_is_closed_in_the_background_delivers_and_gives_its_buffers_back,
    closing::a_close_that_cuts_messages_off_is_no_orderly_shutdown,
    closing::one_thread_drops_two_workers_without_waiting_for_itself,
    fairness::peers_that_hold_every_send_leave_room_for_the_others,
    fairness::peers_that_stall_in_a_multi_receive_or_a_read_leave_room_for_the_others,
    cancelling::a_send_or_a_read_is_cancelled_at_once_and_says_whether_it_had_started,
    cancelling::a_receive_whose_message_is_cancelled_half_way_fails,
    cancelling::a_cancelled_message_does_not_hold_up_the_next_in_its_packet,
    cancelling::a_send_can_wait_until_it_has_matched,
    memory::a_read_does_not_see_a_write_or_an_atomic_that_was_posted_after_it,
    huge::a_region_can_be_reached_past_4_gib,
    store::peeks_that_go_round_many_tags_each_find_their_held_message,
    limits::each_table_takes_its_limit_and_then_refuses_by_name,
    crowds::a_hundred_peers_take_turns,
    crowds::closing_some_of_many_endpoints_ends_their_operations_and_no_others,
    crowds::each_of_65_535_regions_is_reached_by_its_own_key,
];

const WITH_PACKETS: Cases = cases![
    costs::statistics_follow_the_traffic_of_each_peer,
    costs::small_messages_share_packets,
    store::the_cost_of_a_message_does_not_grow_with_those_that_are_held,
];

const WITH_OWN_MEMORY: Cases = cases![costs::nothing_allocates_after_set_up,];

const IN_REAL_TIME: Cases = cases![
    huge::a_message_of_over_4_gib_arrives,
    closing::a_dropped_worker_delivers_to_a_receiver_that_was_busy,
    closing::a_service_that_is_still_delivering_can_be_opened_again,
    waiting::a_wait_for_nothing_sleeps_until_its_timeout,
    waiting::threads_that_sleep_between_messages_wake_each_other,
    waiting::a_progress_thread_serves_peers_while_its_owner_computes,
    waiting::an_inject_that_ends_a_run_of_more_leaves_without_a_poll,
    waiting::a_close_waits_for_what_was_sent_and_a_wait_ends_on_a_count,
];

const ALONE: Cases<fn()> = cases![
    losses::losing_any_packet_or_any_two_of_a_short_exchange_changes_nothing,
    losses::messages_arrive_exactly_once_and_in_order_on_a_terrible_network,
    losses::fetch_adds_apply_once_though_every_packet_is_repeated_and_replies_are_lost,
    losses::packets_shrink_to_what_the_peer_and_the_path_take,
    liveness::a_peer_that_stops_polling_for_two_minutes_slows_nobody_and_resumes,
    liveness::when_a_peer_is_killed_in_any_state_each_operation_ends_once_and_others_carry_on,
    liveness::a_peer_that_restarts_gets_nothing_old_and_its_old_packets_do_nothing,
    liveness::a_connection_to_a_peer_that_dies_or_never_was_ends_with_one_event,
    liveness::a_peer_that_ignores_arp_fails_alone_and_works_once_it_answers,
    liveness::when_the_device_goes_each_operation_fails_once,
    lives::a_reply_to_a_killed_client_does_not_reach_its_successor,
    lives::a_server_can_ask_to_be_told_of_lost_peers,
    closing::both_sides_are_told_when_a_closed_endpoint_gives_up,
    closing::a_worker_that_borrows_its_port_waits_until_its_peer_has_failed_and_says_why,
    fairness::peers_that_compute_leave_packets_in_flight_for_one_that_does_not,
    fairness::clients_that_exit_unheard_do_not_stop_their_server,
    outages::an_open_connection_outlives_two_seconds_of_errors_again_and_again,
    outages::first_contact_outlives_a_reload_and_soon_names_a_lasting_error,
    outages::silence_at_first_contact_is_logged_with_the_address,
    outages::an_idle_connection_keeps_its_flow_through_a_stateful_firewall,
    forgeries::a_bad_opcode_or_length_is_counted_and_fails_that_peer_alone,
    forgeries::a_grant_of_bytes_outside_its_message_sends_none,
    forgeries::an_acknowledgement_of_what_was_never_sent_completes_nothing,
    forgeries::a_peer_of_another_wire_version_is_refused_with_the_reason,
    forgeries::a_peer_that_scribbles_on_its_records_harms_only_itself,
    limits::a_plan_out_of_bounds_is_refused_by_name_and_one_at_its_bounds_never_panics,
    churn::opening_and_closing_at_random_loses_no_operation_and_no_event,
    crowds::sixteen_thousand_peers_take_turns_on_a_lossy_network,
    crowds::twelve_thousand_awaited_peers_share_out_the_probes_and_each_is_found_dead,
];

fn main() -> ExitCode {
    let trial = |name: String, case: Box<dyn FnOnce() + Send>| {
        Trial::test(name, move || {
            case();
            Ok(())
        })
    };
    let special = [
        (Needs::RealTime, IN_REAL_TIME),
        (Needs::Packets, WITH_PACKETS),
        (Needs::OwnMemory, WITH_OWN_MEMORY),
    ];
    let mut trials = Vec::new();
    for rig in rigs::RIGS {
        let offered = special.iter().filter(|it| rig.offers.contains(&it.0)).flat_map(|it| it.1);
        for &(name, case) in offered.chain(EVERYWHERE) {
            let run = move || case(&Bed::new((rig.ground)()));
            trials.push(trial(format!("{}::{name}", rig.name), Box::new(run)));
        }
    }
    trials.extend(ALONE.iter().map(|&(name, case)| trial(name.into(), Box::new(case))));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
