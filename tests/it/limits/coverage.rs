//! Every row of `docs/limits.md` has a test or a benchmark that reaches it, or is listed here with the reason why not.

use std::{collections::BTreeSet, fs};

use regex::Regex;

use crate::support::*;

/// The first cell of a row, and what reaches its limit: tests by name, and parts of `benches/limits` as `bench:NAME`.
/// Where a row also gives a time, it is the size or the count that they reach.
const REACHED: &str = "
a cluster's name
    every_command_takes_the_longest_names the_largest_records_outlast_a_restart_and_a_move_between_the_stores
a cluster's labels
    a_cluster_has_64_labels_however_it_gets_them a_hosts_file_has_1_mib_64_labels_in_a_row_and_a_chain_of_32
depth of the tree
    all_works_32_links_deep_with_the_longest_names
a request's body
    a_body_of_8_mib_arrives_whole_by_every_command_at_every_kind_of_cluster
    the_largest_records_outlast_a_restart_and_a_move_between_the_stores
one cluster's answer
    an_answer_of_64_mib_arrives_whole_and_a_plain_link_carries_31
    large_bodies_arrive_whole_up_to_their_limits_and_a_stopped_client_holds_up_no_other
gateway and forwarded streams
    the_gateway_and_forwards_carry_more_than_any_request
`--heartbeat`
    a_setting_at_a_limit_is_taken_and_one_far_past_it_is_refused_by_name
the ups and downs that `cluster get` shows
    cluster_get_shows_the_latest_10_ups_and_downs
a list of clusters
    every_command_takes_the_longest_list_and_selector a_list_of_a_million_names_is_read_to_its_end
a label selector
    every_command_takes_the_longest_list_and_selector a_user_is_held_to_a_selector_of_4_kib
a configuration, token or credentials file
    a_setting_at_a_limit_is_taken_and_one_far_past_it_is_refused_by_name
roots that `/v1/fleet` lists
    the_leader_forgets_a_long_list_and_a_running_root_returns_to_it
rotations of the CA
    a_user_follows_6_rotations_and_a_site_or_a_token_30 an_enrolment_fits_its_handshake_after_any_number_of_rotations

messages that wait to be sent
    a_full_queue_refuses_requests_and_names_those_that_never_left
windows for bytes on their way in
    a_stalled_reader_stops_only_its_own_stream bench:windows
streams from the parent
    past_the_limit_of_streams_a_parent_refuses_and_a_child_waits
large answers from the child
    past_the_limit_of_streams_a_parent_refuses_and_a_child_waits
links from one child
    a_fifth_link_from_one_child_closes_its_oldest_spare_one

what all windows share
    bench:windows
requests held for links and destinations
    bench:requests
answers that clusters below still owe
    bench:owed
open files
    a_root_and_a_forward_raise_their_limits_and_serve_again_when_descriptors_return
log lines about single children, and about single clusters
    a_plain_child_has_10000_clusters_below_it_and_names_20000
connections that a follower carries to the leader
    bench:carried
answers over 15 KiB that the root collects for all requests
    all_requests_share_the_room_for_large_bodies
connections to `--metrics-listen`
    the_metrics_port_keeps_64_connections

its handshake
    a_stranger_may_send_64_kib_and_draws_60_warnings_a_minute
handshakes at once
    a_flood_from_one_network_evicts_only_its_own a_full_lobby_is_waited_for_only_as_long_as_members_have_earned
warnings about refused callers
    a_stranger_may_send_64_kib_and_draws_60_warnings_a_minute

requests in progress
    a_site_takes_256_requests_16_actions_and_1000_streams_and_a_viewer_250_of_those
    too_many_requests_are_refused_until_some_end
a connect, with DNS, proxy and TLS
    a_plugin_or_a_handshake_that_hangs_has_a_deadline
a request's headers
    a_request_has_256_headers_and_64_kib_with_its_uri_by_every_route
an answer's headers
    an_answer_has_256_headers_and_15_kib_by_every_route

stored answers of one task
    a_task_keeps_1_mib_of_each_answer_and_its_page_shows_256_kib a_wide_task_is_paced_and_its_answers_are_cut
a task that has ended
    ended_tasks_go_after_a_week_or_to_make_room_and_pending_ones_never
all tasks together
    bench:tasks bench:results bench:bodies
unfinished tasks, when a user who is no admin submits one
    ended_tasks_go_after_a_week_or_to_make_room_and_pending_ones_never
clusters that are given a task at the same moment
    a_wide_task_is_paced_and_its_answers_are_cut
a site's journal
    the_journal_holds_a_bounded_number_of_entries_and_one_body

standard input
    a_body_of_8_mib_arrives_whole_by_every_command_at_every_kind_of_cluster
each of standard output and standard error
    an_action_keeps_80_kib_of_each_output_whether_or_not_it_is_queued
actions at once at one site
    a_site_takes_256_requests_16_actions_and_1000_streams_and_a_viewer_250_of_those

gateway calls and forwarded connections open at one site
    a_site_takes_256_requests_16_actions_and_1000_streams_and_a_viewer_250_of_those
of those, for one operator or viewer
    a_site_takes_256_requests_16_actions_and_1000_streams_and_a_viewer_250_of_those
    a_user_has_a_share_of_a_sites_streams_and_loses_them_when_removed
`forward` commands of one user that have carried a connection and still run
    a_user_holds_up_to_their_share_and_the_calls_past_it_are_refused_by_name
one SPDY frame of a command's output
    a_spdy_frame_has_256_kib

JSON in one call
    a_call_at_a_limit_is_served_and_one_far_past_it_is_refused_by_name
a URL
    a_request_has_256_headers_and_64_kib_with_its_uri_by_every_route every_command_takes_the_longest_list_and_selector
for each user at once
    a_user_has_4096_connections a_user_holds_up_to_their_share_and_the_calls_past_it_are_refused_by_name
clusters that one request has asked and not yet reported
    it_widens_only_for_small_answers_and_within_what_all_share
answers over 15 KiB that one request collects at once
    large_bodies_are_collected_a_few_at_a_time_and_waiting_is_no_timeout
a request's `timeout`
    a_call_at_a_limit_is_served_and_one_far_past_it_is_refused_by_name each_command_takes_its_longest_time
unsent bytes that the kernel queues for one connection
    a_client_that_reads_nothing_leaves_little_in_the_kernel

one cluster's rows of one kind
    only_what_differs_travels_and_a_flood_is_capped
    rows_of_3_mib_are_shown_and_stored_whole_and_a_row_is_cut_to_its_limits
a text in a row; a list in a row
    rows_of_3_mib_are_shown_and_stored_whole_and_a_row_is_cut_to_its_limits
`--inventory-namespaces`
    a_setting_at_a_limit_is_taken_and_one_far_past_it_is_refused_by_name
all rows in the root's memory
    bench:inventory
all rows in the store
    bench:inventory

links not yet used, and sessions
    a_user_has_32_links_32_sessions_and_32_open_pages
pages following the fleet at once
    a_user_has_32_links_32_sessions_and_32_open_pages
an answer on a task's page
    a_task_keeps_1_mib_of_each_answer_and_its_page_shows_256_kib

imported clusters
    bench:imports
a kubeconfig, with its files
    the_largest_records_outlast_a_restart_and_a_move_between_the_stores

one message, and so an edge report
    a_message_of_32_mib_crosses_the_tree_and_as_much_waits_at_a_site_for_the_root
    an_answer_of_64_mib_arrives_whole_and_a_plain_link_carries_31
    a_plain_peer_gets_no_name_that_is_not_its_own_and_bad_input_ends_its_link_alone
messages from one peer, beside answers that were asked for
    a_paced_flood_never_ends_the_link_and_answers_do_not_wait
what a site that is not enrolled passes up from all its children, beside such answers
    a_paced_flood_never_ends_the_link_and_answers_do_not_wait
messages that wait for one peer
    what_waits_for_one_peer_has_64_mib
clusters below one plain child
    a_plain_child_has_10000_clusters_below_it_and_names_20000
plain links through one child of the root
    a_root_takes_1000_plain_links_through_one_child
a request from a plain parent, or to our shim
    our_shim_runs_256_requests_at_once_and_a_controller_manager_64
requests from one controller manager
    our_shim_runs_256_requests_at_once_and_a_controller_manager_64
a shim's reports that wait for the root
    a_message_of_32_mib_crosses_the_tree_and_as_much_waits_at_a_site_for_the_root
";

/// The rows that nothing reaches, each with the reason.
const UNREACHED: &str = "
a clean stop
    Only a time.
a connect at the site
    Only a time, which a forward shares with a request's connect.
a probe
    Only a time.
a connection with no call
    Only a time.
updates from one cluster
    Only rates.
one update
    Only times.
clusters that the root pulls at once
    The others only wait, so nothing shows. The benchmark `limits inventory` pulls 500 clusters.
windows for what those commands send
    Senders only wait, so nothing shows. A unit test in src/tunnel/budget.rs checks the size of each user's pool.
plain children of one parent
    Too large for a debug build.
new plain names since the root began to lead
    Too large for a debug build.
";

/// Each line at the margin, with the words of the indented lines below it.
fn entries(list: &str) -> Vec<(&str, Vec<&str>)> {
    let mut entries = Vec::<(_, Vec<_>)>::new();
    for line in list.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix("    ") {
            Some(words) => entries.last_mut().unwrap().1.extend(words.split(' ')),
            None => entries.push((line, Vec::new())),
        }
    }
    entries
}

fn found(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn every_documented_limit_is_reached_or_listed_with_a_reason() {
    let read = |path| fs::read_to_string(path).unwrap();
    let mut rows = found(r"(?m)^\| (.+?) \|", &read(source("docs/limits.md")));
    rows.retain(|row| row != "what");
    let (reached, unreached) = (entries(REACHED), entries(UNREACHED));
    let mut listed = Vec::from_iter(reached.iter().chain(&unreached).map(|(row, words)| {
        assert!(!words.is_empty(), "nothing is said of {row:?}");
        row.to_string()
    }));
    rows.retain(|row| listed.iter().position(|it| it == row).map(|at| listed.remove(at)).is_none());
    assert!(rows.is_empty() && listed.is_empty(), "not listed here: {rows:#?}\nnot in the manual: {listed:#?}");

    let files = ["src", "tests/it"].into_iter().flat_map(files_below);
    let code = String::from_iter(files.filter(|file| file.extension().is_some_and(|it| it == "rs")).map(read));
    let tests = found(r"#\[(?:tokio::)?test(?:\(.*\))?\]\n *(?:async )?fn ([a-z0-9_]+)", &code);
    let parts = found(r#"Part \{ name: "([a-z]+)""#, &read(source("benches/limits/main.rs")));
    let known = BTreeSet::from_iter(tests.into_iter().chain(parts.iter().map(|part| format!("bench:{part}"))));
    let missing = Vec::from_iter(reached.iter().flat_map(|(_, names)| names).filter(|name| !known.contains(**name)));
    assert!(missing.is_empty(), "there is no such test or benchmark: {missing:#?}");
}
