//! That the agent neither harms its host nor falls over.

mod host_only {
    mod budgets;
    mod failures;
    mod resources;
    mod scene;
    mod secrets;
    mod soak;

    /// Most of each scenario is waiting, so all run at once.
    #[test]
    fn budgets_are_kept_and_failures_are_noticed() {
        let scenarios: [fn(); _] = [
            budgets::memory_is_shed_in_order_and_taken_back,
            budgets::cpu_totals_stay_right_at_a_lower_frequency,
            budgets::frequency_is_shed_and_taken_back,
            failures::hung_workers_are_replaced_and_a_kill_leaves_nothing,
            failures::hung_stage_fails_the_health_check,
        ];
        std::thread::scope(|scope| scenarios.map(|scenario| drop(scope.spawn(scenario))));
    }
}
