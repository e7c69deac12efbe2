//! One suite for every kind of store, and what is particular to each.

pub mod bed;
mod folder;
mod kubernetes;
mod s3;
mod suite;

/// Makes a test of each named function of `suite`, on a new bed.
macro_rules! tests_of {
    ($bed:expr, #[$mark:meta], $($name:ident),+) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[$mark]
        async fn $name() {
            super::suite::$name($bed).await;
        }
    )+};
}

macro_rules! for_every_store {
    ($bed:expr, #[$mark:meta]) => {
        super::tests_of!(
            $bed,
            #[$mark],
            a_write_needs_the_current_version,
            racing_writers_lose_no_update,
            clusters_and_similar_keys_stay_apart,
            keys_that_could_leave_the_store_are_refused,
            ten_incompressible_megabytes_come_back,
            a_reader_never_sees_half_a_write,
            one_of_twenty_racing_lockers_wins
        );
    };
}

macro_rules! for_shared_stores {
    ($bed:expr, #[$mark:meta]) => {
        super::tests_of!(
            $bed,
            #[$mark],
            an_expired_lock_is_taken_over,
            a_broken_lock_is_lost_and_its_release_spares_the_next,
            a_holder_that_is_cut_off_loses_its_lock,
            an_outage_is_an_error_and_costs_neither_data_nor_the_lock
        );
    };
}

use {for_every_store, for_shared_stores, tests_of};
