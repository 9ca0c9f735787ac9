//! Many short cases, which share one browser and one fleet because starting those is most of the cost.

mod clusters;
mod joining;
mod layout;
mod scene;
mod signing_in;
mod tasks;

use std::panic::{AssertUnwindSafe, catch_unwind};

use scene::Scene;

macro_rules! cases {
    ($($case:path),* $(,)?) => { [$((stringify!($case), $case as fn(&Scene))),*] };
}

/// A case leaves the fleet's standing clusters as it found them. One that fails does not keep the rest from running.
#[test]
fn what_the_pages_show_is_true_and_what_they_offer_works() {
    let cases = cases![
        layout::the_tree_keeps_names_and_causes_at_any_width,
        layout::no_page_has_anything_beyond_its_edge,
        clusters::online_counts_every_cluster_that_is,
        clusters::a_double_click_neither_undoes_a_filter_nor_a_fold,
        clusters::a_search_names_the_other_tabs_that_match,
        clusters::the_next_page_is_shown_from_its_top,
        clusters::a_page_recovers_from_a_failed_call,
        clusters::a_removed_cluster_has_no_state,
        joining::an_enrolled_name_can_only_be_replaced,
        joining::a_named_token_is_for_one_site,
        joining::the_command_line_warns_of_what_a_token_cannot_do,
        joining::a_parent_must_be_able_to_take_the_site,
        joining::a_repeated_submit_makes_one_token,
        joining::bad_values_get_no_words_of_a_parser,
        tasks::cancelling_says_that_it_ends_what_runs,
        tasks::cancelling_can_spare_what_runs,
        tasks::a_request_is_shown_with_its_query,
        tasks::an_action_shows_its_exit_code_and_output,
        tasks::an_answer_in_json_is_laid_out,
        tasks::a_removed_cluster_gets_neither_a_retry_nor_a_link,
        tasks::a_removed_users_task_gets_no_retry,
        tasks::an_unknown_task_has_no_results,
        clusters::a_path_links_only_to_what_the_user_can_open,
        clusters::a_cluster_that_leaves_the_users_labels_has_no_state,
        signing_in::a_reload_outlasts_a_failed_call,
        signing_in::a_link_outlasts_a_failed_call,
        signing_in::a_link_outlasts_a_script_that_does_not_arrive,
        signing_in::a_used_link_says_so_beside_a_session,
        signing_in::signing_out_needs_no_root,
    ];
    let scene = Scene::start();
    let mut failed = Vec::new();
    for (name, case) in cases {
        eprintln!("case {name}");
        if catch_unwind(AssertUnwindSafe(|| case(&scene))).is_err() {
            failed.push(name);
            scene.recover();
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
