//! Keeps the roll-ups current. Each is summed anew when its windows change, and is never added to,
//! so it does not matter how often that is done, or by how many gateways.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use tokio::time::{sleep, timeout};

use super::Shared;
use super::database::{Database, Parameters};
use super::plan::{
    self, Detail, FINEST_KEPT_SECONDS, HOUR, Place, Plan, TIERS, Tier, WINDOW, Window,
};
use super::rows::{TRUNCATED, UNNAMED, has_bit, now};

/// By this long after a window closes, agents that are well have sent it.
pub const SETTLE_SECONDS: u32 = 7;
/// One statement takes no further bucket once it has this many profiles.
const STATEMENT_COPIES: u64 = 20_000;
/// Ends a wait for a server that has vanished. What has been done by then stays.
const PASS_LIMIT: Duration = Duration::from_secs(600);
const TOTALS: [&str; 7] = [
    "copies",
    "samples",
    "weight",
    "truncated_samples",
    "truncated_weight",
    "unnamed_samples",
    "unnamed_weight",
];

/// For each type and hour that has ended, its copies when it was last rolled up.
type Done = HashMap<(String, u32), u64>;

pub async fn keep_current(shared: Arc<Shared>) {
    let (mut done, mut duties) = (Done::default(), shared.duties.subscribe());
    while duties.wait_for(|duties| duties.rolls_up).await.is_ok() {
        let passed = timeout(PASS_LIMIT, pass(&shared, &mut done)).await;
        match passed.context("ClickHouse does not answer").flatten() {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => shared.complain("cannot roll up", &error),
        }
        let until_settled = WINDOW - (now() - SETTLE_SECONDS) % WINDOW;
        sleep(Duration::from_secs(until_settled.into())).await;
    }
}

/// Deals with the open hour, and the latest of those before it that have changed. Returns whether
/// more of them wait.
async fn pass(shared: &Shared, done: &mut Done) -> Result<bool> {
    let (database, settled) = (&shared.database, now() - SETTLE_SECONDS);
    let oldest = shared.oldest();
    let sql = format!(
        "SELECT toString(type), toUInt32(intDiv(time, {HOUR}) * {HOUR}) AS hour, sum(copies)
        FROM profiles WHERE time >= {} AND time < {settled} GROUP BY type, hour ORDER BY hour DESC",
        oldest - oldest % HOUR
    );
    let hours: Vec<(String, u32, u64)> = database.all(&sql, &Parameters::default()).await?;
    done.retain(|(_, hour), _| hour + HOUR > oldest);
    let (open, mut ended): (Vec<_>, Vec<_>) =
        (hours.into_iter()).partition(|(_, hour, _)| hour + HOUR > settled);
    ended.retain(|(of_type, hour, copies)| done.get(&(of_type.clone(), *hour)) != Some(copies));
    let pending = &shared.metrics.pending_hours;
    pending.set(ended.len() as i64);

    for (of_type, hour, _) in open {
        roll_hour(database, &of_type, hour, settled).await?;
    }
    if let Some((of_type, hour, copies)) = ended.first() {
        roll_hour(database, of_type, *hour, settled).await?;
        done.insert((of_type.clone(), *hour), *copies);
        pending.dec();
    }
    Ok(ended.len() > 1)
}

async fn roll_hour(database: &Database, of_type: &str, hour: u32, settled: u32) -> Result<()> {
    let range = hour..hour + HOUR;
    let windows = plan::windows(database, of_type, &range).await?;
    for tier in TIERS {
        if tier.number == 0 && hour + FINEST_KEPT_SECONDS < settled {
            continue;
        }
        let is_settled = |window: &Window| tier.bucket(window.time).end <= settled;
        let mut plan = Plan::new(of_type, &windows, is_settled);
        plan.prefer(database, tier, &range).await?;
        let stale = plan.windows.iter().filter(|(_, at)| *at == Place::Profiles);
        let stale = Vec::from_iter(stale.map(|(window, _)| *window));

        let (mut chosen, mut copies) = (Vec::new(), 0);
        let mut buckets =
            (stale.chunk_by(|a, b| tier.bucket(a.time) == tier.bucket(b.time))).peekable();
        while let Some(bucket) = buckets.next() {
            chosen.extend(bucket.iter().map(|window| window.time));
            copies += bucket.iter().map(|window| window.copies).sum::<u64>();
            if copies >= STATEMENT_COPIES || buckets.peek().is_none() {
                let mut plan = Plan::new(of_type, &windows, |window| chosen.contains(&window.time));
                let is_finer =
                    |other: &Tier| other.detail == tier.detail && other.seconds < tier.seconds;
                for finer in TIERS.into_iter().rev().filter(is_finer) {
                    plan.prefer(database, finer, &range).await?;
                }
                sum(database, &plan, tier).await?;
                (chosen, copies) = (Vec::new(), 0);
            }
        }
    }
    Ok(())
}

async fn sum(database: &Database, plan: &Plan, tier: Tier) -> Result<()> {
    let Tier {
        number, seconds, ..
    } = tier;
    let mut parameters = Parameters::default();
    let head = format!(
        "{}, {number}, start, service",
        parameters.text(&plan.type_key)
    );
    let mut rows = |columns: &str| {
        let columns = format!("toUInt32(time - time % {seconds}) AS start, service, {columns}");
        (plan.selects(&columns, "1", &mut parameters)).join(" UNION ALL ")
    };
    let totals = TOTALS.join(", ");
    let insert = format!("INSERT INTO rollups (type, tier, time, service, series, {totals}");
    let sql = match tier.detail {
        Detail::Instances => {
            let sums = TOTALS.map(|column| format!("sum({column})")).join(", ");
            let rows = rows(&format!("series, {totals}"));
            format!(
                "{insert}) SELECT {head}, series, {sums} FROM ({rows}) GROUP BY start, service, series"
            )
        }
        // The copies must be counted by the same read as the stacks, so they pass for stack 0.
        // Unfolding the arrays takes half the time of `sumMap`.
        Detail::Stacks => {
            let sums = [
                "stack != 0",
                &has_bit("stack", TRUNCATED),
                &has_bit("stack", UNNAMED),
            ]
            .map(|is| format!("sumIf(all_samples, {is}), sumIf(all_weight, {is})"));
            let arrays = ["stack", "all_samples", "all_weight"]
                .map(|column| format!("groupArrayIf({column}, stack != 0)"));
            let (sums, arrays) = (sums.join(", "), arrays.join(", "));
            let rows = rows("copies, stacks, stack_samples, stack_weights");
            format!(
                "{insert}, stacks, stack_samples, stack_weights)
                SELECT {head}, service, sumIf(all_samples, stack = 0), {sums}, {arrays} FROM (
                    SELECT start, service, stack,
                        sum(samples) AS all_samples, sum(weight) AS all_weight
                    FROM ({rows}) ARRAY JOIN arrayPushBack(stacks, 0) AS stack,
                        arrayPushBack(stack_samples, copies) AS samples,
                        arrayPushBack(stack_weights, 0) AS weight
                    GROUP BY start, service, stack
                ) GROUP BY start, service"
            )
        }
    };
    database.execute(&sql, &parameters).await
}
