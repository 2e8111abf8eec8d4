//! Every figure: its section, words, unit and target. The report keeps this order.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    IndexedFirstLoad,
    NewWorkerFirstLoad,
    CostlyListCpu,
    PeriodWriteCpu,

    IndexedListCpu,
    CostlyFirstLoad,
    NewWorkerCostlyLoad,
    ListTime,
    ListSlowest,

    /// The case of these is the workload.
    UntilServing,
    UntilQuiet,
    UntilQuietCpu,
    ReplicaDisk,
    ReplicaShare,

    DeliveryCpu,
    DeliveryP99,
    WriteCpu,
    ConnectCpu,
    ClientMemory,
    IdleMemory,
    BulkInsert,
    FirstCopy,
    SustainedRate,

    DeliveryMedian,
    DeliveryBytes,
    WriteBytes,
    WriteCpuNoPings,
    PingCpu,
    SilentCpu,
    ConnectTime,
    ConnectRows,
    ConnectBytes,
    IdleCpu,
    BulkUpdate,
    FirstCopyCpu,
    ManyTables,
    ManyTablesCpu,
    ManyTablesGrowth,
    Join,
    JoinCpu,
    JoinDisk,
    ClusterDelay,
    ClusterP99,
    StandbyDelay,

    LocationLoad,
    LocationLoadRatio,
    LocationDelay,
    LocationP99,
    LocationAdded,
    LocationBytes,
    LocationClientBytes,
    LocationSnapshot,

    MutationRate,
    MutationRoundTrip,
    MutationP99,
    MutationCpu,
    MutationBacklog,

    ReadRate,
    ReadTime,
    ReadCpu,
    EventCpu,
    EventP99,

    HistoryTime,
    HistoryCpu,

    ViewWriteCpu,
    HotGroupCpu,
    ViewWriteRatio,
    ViewWriteGrowth,
    HotGroupPostgresCpu,
    HotGroupRate,
    ViewMaximumCpu,
    ViewBuild,
    ViewRestart,
    ViewMemory,
    ViewPeakMemory,
    ViewDisk,

    AddColumn,
    AddColumnCpu,
    Recopy,
    RecopyBystander,

    BroadcastCpu,
    BroadcastP99,
    BarePingCpu,
    ReplicationP99,
    ScalingCpu,
    ScalingGrowth,
    ScalingCpuNoPings,
    ScalingGrowthNoPings,
    RangeWriteCpu,
    RangeWriteGrowth,

    /// The case of these, down to the tracker's, is the scenario. `neighbours.rs` has the targets.
    NeighbourDeaths,
    NeighbourMemory,
    LightP99,
    LightLoadQuiet,
    LightLoad,
    LightLoadSlowest,

    BystanderQuiet,
    Bystander,
    LastSearch,
    Reload,
    Resumers,
    Resume,
    SlowMutations,
    Strangers,
    SortOrdersDisk,
    NeighbourAnswers,
    NeighbourRefusals,
    NeighbourDrops,
    NeighbourBytes,

    TrackerCpu,
    TrackerCpuWithCopy,
    TrackerWriteCpu,
    TrackerWriteP99,
    TrackerMemory,
    TrackerClientMemory,
    ShapeCpu,
    ShapeTime,
    ShapeCold,

    MostClients,
    MostClientsMemory,
    StepP99,
    StepCpu,
    StepMemory,
    StormTime,
    StormCpu,
    StormBytes,
    StormMemory,
    StormRetries,

    NodeMemory,
    NodeCpu,
    IdleClusters,

    PageTime,
    CommandTime,
    ChangeTime,
    AgentTime,
    TaskTime,

    /// The case of these three is the time of the sample, in seconds.
    SoakMemory,
    SoakHistory,
    SoakDisk,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Cores,
    Count,
    Times,
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// This many times better than zero-cache.
    Beats(f64),
    AtMost(f64),
    AtLeast(f64),
}

/// The bytes that a server is given beside a neighbour.
pub const MEMORY_CAP: f64 = (1 << 30) as f64;

pub const SOAK: [Figure; 3] = [Figure::SoakMemory, Figure::SoakHistory, Figure::SoakDisk];

impl Figure {
    pub fn section(self) -> &'static str {
        let starts = [
            (Self::SoakMemory, "Soak"),
            (Self::PageTime, "Control plane"),
            (Self::NodeMemory, "Idle clusters"),
            (Self::MostClients, "Capacity"),
            (Self::TrackerCpu, "Issue tracker"),
            (Self::BystanderQuiet, "Neighbours, in more detail"),
            (Self::NeighbourDeaths, "Neighbours"),
            (Self::BroadcastCpu, "Floors and scaling"),
            (Self::AddColumn, "Migrations"),
            (Self::ViewWriteCpu, "Views"),
            (Self::HistoryTime, "History"),
            (Self::ReadRate, "Reads over HTTP"),
            (Self::MutationRate, "Mutations"),
            (Self::LocationLoad, "A read location"),
            (Self::DeliveryMedian, "Chat, in more detail"),
            (Self::DeliveryCpu, "Chat"),
            (Self::UntilServing, "First copies and their indexes"),
            (Self::IndexedListCpu, "Articles, in more detail"),
        ];
        starts.into_iter().find(|(first, _)| self >= *first).map_or("Articles", |(_, title)| title)
    }

    /// The figure of zero-cache that it is compared with.
    pub fn rival(self) -> Self {
        match self {
            Self::NewWorkerFirstLoad => Self::IndexedFirstLoad,
            Self::NewWorkerCostlyLoad => Self::CostlyFirstLoad,
            _ => self,
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(
            self,
            Self::SustainedRate
                | Self::MutationRate
                | Self::ReadRate
                | Self::HotGroupRate
                | Self::MostClients
                | Self::IdleClusters
        )
    }

    /// Whether it is only a lower bound if the server died before the measure's end.
    pub fn is_cut_short_by_death(self) -> bool {
        use Figure::*;
        matches!(
            self,
            NeighbourMemory | LightP99 | LightLoad | LightLoadSlowest | Bystander | SortOrdersDisk
        )
    }

    pub fn about(self) -> (&'static str, Unit, Target) {
        use Target::{AtLeast, AtMost, Beats, None};
        use Unit::{Bytes, Cores, Count, Seconds, Times};
        match self {
            Self::IndexedFirstLoad => ("First load", Seconds, Beats(2.0)),
            Self::NewWorkerFirstLoad => ("First load on a new worker", Seconds, Beats(2.0)),
            Self::CostlyListCpu => ("CPU to load", Seconds, Beats(20.0)),
            Self::PeriodWriteCpu => ("CPU for a write among range queries", Seconds, Beats(60.0)),

            Self::IndexedListCpu => ("CPU to load", Seconds, None),
            Self::CostlyFirstLoad => ("First load", Seconds, None),
            Self::NewWorkerCostlyLoad => ("First load on a new worker", Seconds, None),
            Self::ListTime => ("Later loads, median", Seconds, None),
            Self::ListSlowest => ("Later loads, slowest", Seconds, None),

            Self::UntilServing => ("From the start until it serves", Seconds, None),
            Self::UntilQuiet => ("Until it is quiet, with its indexes", Seconds, None),
            Self::UntilQuietCpu => ("CPU until then", Seconds, None),
            Self::ReplicaDisk => ("Disk", Bytes, None),
            Self::ReplicaShare => ("Disk, against Postgres's tables and indexes", Times, None),

            Self::DeliveryCpu => ("CPU to deliver one row", Seconds, Beats(100.0)),
            Self::DeliveryP99 => ("Commit to delivery, p99", Seconds, Beats(100.0)),
            Self::WriteCpu => ("CPU for a write to one client", Seconds, Beats(100.0)),
            Self::ConnectCpu => ("CPU to connect and load a client", Seconds, Beats(50.0)),
            Self::ClientMemory => ("Memory for each client", Bytes, Beats(50.0)),
            Self::IdleMemory => ("Memory when idle", Bytes, Beats(20.0)),
            Self::BulkInsert => ("One large transaction", Seconds, Beats(5.0)),
            Self::FirstCopy => ("First copy", Seconds, Beats(3.0)),
            Self::SustainedRate => ("Transactions a second", Count, Beats(5.0)),

            Self::DeliveryMedian => ("Commit to delivery, median", Seconds, None),
            Self::DeliveryBytes => ("Bytes to deliver one row", Bytes, None),
            Self::WriteBytes => ("Bytes for a write to one client", Bytes, None),
            Self::PingCpu => ("CPU to answer a ping", Seconds, None),
            Self::SilentCpu => ("CPU while the clients are silent", Cores, None),
            Self::WriteCpuNoPings => ("CPU for a write to one client, no pings", Seconds, None),
            Self::ConnectTime => ("Time to connect and load, median", Seconds, None),
            Self::ConnectRows => ("Rows of a client", Count, None),
            Self::ConnectBytes => ("Bytes to load a client", Bytes, None),
            Self::IdleCpu => ("CPU when idle", Cores, None),
            Self::BulkUpdate => ("One large transaction of updates", Seconds, None),
            Self::FirstCopyCpu => ("CPU for the first copy", Seconds, None),
            Self::ManyTables => ("A start with many small tables", Seconds, None),
            Self::ManyTablesCpu => ("CPU for that start", Seconds, None),
            Self::ManyTablesGrowth => ("Growth of the time for each table", Times, AtMost(1.5)),
            Self::Join => ("From a new worker's start to a client's rows", Seconds, None),
            Self::JoinCpu => ("CPU for that join", Seconds, None),
            Self::JoinDisk => ("The new worker's disk", Bytes, None),
            Self::ClusterDelay => ("Commit to delivery in a cluster, median", Seconds, None),
            Self::ClusterP99 => ("Commit to delivery in a cluster, p99", Seconds, None),
            Self::StandbyDelay => ("What a standby adds to that median", Seconds, AtMost(0.003)),

            Self::LocationLoad => ("First load, median", Seconds, None),
            Self::LocationLoadRatio => ("First load, far against near", Times, AtMost(1.2)),
            Self::LocationDelay => ("Commit to delivery, median", Seconds, None),
            Self::LocationP99 => ("Commit to delivery, p99", Seconds, None),
            Self::LocationAdded => {
                ("That median, beyond the one-way delay", Seconds, AtMost(0.015))
            }
            Self::LocationBytes => ("Bytes between locations for a write", Bytes, None),
            Self::LocationClientBytes => ("Bytes between locations for a new client", Bytes, None),
            Self::LocationSnapshot => ("The first snapshot", Bytes, None),

            Self::MutationRate => ("Mutations a second", Count, None),
            Self::MutationRoundTrip => ("Round trip, median", Seconds, None),
            Self::MutationP99 => ("Round trip, p99", Seconds, None),
            Self::MutationCpu => ("CPU for a mutation", Seconds, None),
            Self::MutationBacklog => ("Confirming one client's backlog", Seconds, None),

            Self::ReadRate => ("Reads a second", Count, None),
            Self::ReadTime => ("Time to read, median", Seconds, None),
            Self::ReadCpu => ("CPU for a read", Seconds, None),
            Self::EventCpu => ("CPU for an event", Seconds, None),
            Self::EventP99 => ("Commit to event, p99", Seconds, None),

            Self::HistoryTime => ("Time to read, median", Seconds, None),
            Self::HistoryCpu => ("CPU for a read", Seconds, None),

            Self::ViewWriteCpu => ("CPU for a write, paced", Seconds, None),
            Self::HotGroupCpu => ("CPU for a write, rushed", Seconds, None),
            Self::ViewWriteRatio => ("With a view, against none", Times, AtMost(1.5)),
            Self::ViewWriteGrowth => ("Its growth at ten times the rows", Times, AtMost(1.5)),
            Self::HotGroupPostgresCpu => ("Postgres's CPU for a write, rushed", Seconds, None),
            Self::HotGroupRate => ("Commits a second to one group", Count, None),
            Self::ViewMaximumCpu => ("CPU for a write that deletes a maximum", Seconds, None),
            Self::ViewBuild => ("From listing a view to a client's rows", Seconds, None),
            Self::ViewRestart => ("From a restart to a client's rows", Seconds, None),
            Self::ViewMemory => ("Memory", Bytes, None),
            Self::ViewPeakMemory => ("Peak memory", Bytes, None),
            Self::ViewDisk => ("Disk", Bytes, None),

            Self::AddColumn => ("From a new column to a client's rows", Seconds, AtMost(0.1)),
            Self::AddColumnCpu => ("CPU for that", Seconds, AtMost(0.05)),
            Self::Recopy => ("From a rewrite to its reader's rows", Seconds, None),
            Self::RecopyBystander => ("Loading a reader of other tables meanwhile", Seconds, None),

            Self::BroadcastCpu => ("Bare broadcast: CPU to deliver one row", Seconds, None),
            Self::BroadcastP99 => ("Bare broadcast: p99", Seconds, None),
            Self::BarePingCpu => ("Bare server: CPU to answer a ping", Seconds, None),
            Self::ReplicationP99 => ("Postgres's replication delay, p99", Seconds, None),
            Self::ScalingCpu => ("CPU for a write to one client", Seconds, None),
            Self::ScalingGrowth => ("Its growth", Times, AtMost(1.5)),
            Self::ScalingCpuNoPings => ("CPU for a write to one client, no pings", Seconds, None),
            Self::ScalingGrowthNoPings => ("Its growth, no pings", Times, AtMost(1.5)),
            Self::RangeWriteCpu => ("CPU for a write to one range query", Seconds, None),
            Self::RangeWriteGrowth => ("Its growth with the queries", Times, AtMost(2.0)),

            Self::NeighbourDeaths => ("Deaths of the server", Count, None),
            Self::NeighbourMemory => ("Peak memory", Bytes, None),
            Self::LightP99 => ("Commit to delivery, p99", Seconds, None),
            Self::LightLoadQuiet => ("First load when quiet, median", Seconds, None),
            Self::LightLoad => ("First load, median", Seconds, None),
            Self::LightLoadSlowest => ("First load, slowest", Seconds, None),

            Self::BystanderQuiet => ("A bystander's wait when quiet, median", Seconds, None),
            Self::Bystander => ("A bystander's wait, slowest", Seconds, None),
            Self::LastSearch => ("A typist's last search, slowest", Seconds, None),
            Self::Reload => ("A typist's row by id after a reload, slowest", Seconds, None),
            Self::Resumers => ("Readers who returned with the whole result", Count, None),
            Self::Resume => ("Their resume, slowest", Seconds, None),
            Self::SlowMutations => ("Slow mutations that reached the app", Count, None),
            Self::Strangers => ("Readers with made-up tokens", Count, None),
            Self::SortOrdersDisk => ("Growth of the disk", Bytes, None),
            Self::NeighbourAnswers => ("The neighbour's queries answered", Count, None),
            Self::NeighbourRefusals => ("The neighbour's queries refused", Count, None),
            Self::NeighbourDrops => ("The neighbour's connections refused or lost", Count, None),
            Self::NeighbourBytes => ("Bytes read by the neighbour's sockets", Bytes, None),

            Self::TrackerCpu => ("CPU for all loads and writes", Seconds, Beats(15.0)),
            Self::TrackerCpuWithCopy => ("The same with the first copy", Seconds, None),
            Self::TrackerWriteCpu => ("CPU for a write", Seconds, None),
            Self::TrackerWriteP99 => ("Commit to delivery, p99", Seconds, None),
            Self::TrackerMemory => ("Memory at the end", Bytes, None),
            Self::TrackerClientMemory => ("That, divided by the clients", Bytes, None),
            Self::ShapeCpu => ("CPU to load", Seconds, Beats(1.0)),
            Self::ShapeTime => ("Time to load, median", Seconds, Beats(1.0)),
            Self::ShapeCold => ("Cold first load", Seconds, Beats(1.0)),

            Self::MostClients => ("Most clients with p99 under 250 ms", Count, AtLeast(15_000.0)),
            Self::MostClientsMemory => ("Memory with them", Bytes, AtMost(750e6)),
            Self::StepP99 => ("Commit to delivery, p99", Seconds, None),
            Self::StepCpu => ("CPU", Cores, None),
            Self::StepMemory => ("Memory", Bytes, None),
            Self::StormTime => ("Storm: until all have caught up", Seconds, None),
            Self::StormCpu => ("Storm: CPU for each client", Seconds, None),
            Self::StormBytes => ("Storm: bytes for each client", Bytes, None),
            Self::StormMemory => ("Storm: peak memory", Bytes, None),
            Self::StormRetries => ("Storm: connections refused or lost", Count, None),

            Self::NodeMemory => ("Memory", Bytes, None),
            Self::NodeCpu => ("CPU", Cores, None),
            Self::IdleClusters => ("Clusters that would fill the machine", Count, None),

            Self::PageTime => ("A page of the dashboard", Seconds, None),
            Self::CommandTime => ("A command", Seconds, None),
            Self::ChangeTime => ("A change", Seconds, None),
            Self::AgentTime => ("An agent's calls", Seconds, None),
            Self::TaskTime => ("A background task", Seconds, None),

            Self::SoakMemory => ("Memory", Bytes, None),
            Self::SoakHistory => ("History", Bytes, None),
            Self::SoakDisk => ("Disk", Bytes, None),
        }
    }

    pub fn label(self, case: &str) -> String {
        let words = self.about().0;
        if case.is_empty() { words.to_owned() } else { format!("{words} ({case})") }
    }

    pub fn show(self, value: f64) -> String {
        self.about().1.show(value)
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Seconds => &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")],
            Self::Bytes => &[(1e9, " GB"), (1e6, " MB"), (1e3, " KB"), (1.0, " B")],
            Self::Cores => &[(0.01, "% of a core")],
            Self::Times => &[(1.0, "×")],
            Self::Count => return format!("{value:.0}"),
        };
        let smallest = scales[scales.len() - 1];
        let (scale, suffix) = *scales.iter().find(|it| value.abs() >= it.0).unwrap_or(&smallest);
        let scaled = value / scale;
        let decimals = [100.0, 10.0].iter().filter(|limit| scaled.abs() < **limit).count();
        format!("{scaled:.decimals$}{suffix}")
    }
}
