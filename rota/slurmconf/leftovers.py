"""Why each setting that nothing took is left behind."""

import difflib
from collections.abc import Mapping

from rota.slurmconf.records import Record
from rota.slurmconf.settings import Setting

MAX_SUGGESTIONS = 200
"""Each costs a search."""

# With one of these values, a setting asks for what Rota does anyway.
_AS_ROTA_DOES = {
    "no false 0": """
        AllowSpecResourcesUsage CoreSpecCount Exclusive ExclusiveTopo ExclusiveUser Hidden
        InactiveLimit JobFileAppend KillOnBadExit LLN MemSpecLimit OverTimeLimit PowerDownOnIdle
        PreemptExemptTime PriorityFavorSmall PriorityWeightAssoc PropagatePrioProcess ReqResv
        ResvOverRun TmpDisk TrackWCKey UsePAM VSizeFactor WaitTime""",
    "0 unlimited infinite -1": """
        DefCpuPerGPU DefMemPerGPU DefMemPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode""",
    "none": """
        AccountingStorageEnforce AccountingStorageType AcctGatherEnergyType
        AcctGatherFilesystemType AcctGatherInfinibandType AcctGatherInterconnectType
        AcctGatherProfileType CheckpointType CoreSpecPlugin CpuBind ExtSensorsType JobCompType
        JobContainerType MCSPlugin MpiDefault PowerPlugin PriorityUsageResetPeriod SwitchType""",
    "1": "FairShareDampeningFactor FirstJobId JobRequeue",
    "1 2": "FastSchedule",
    "2": "ReturnToService",
    "all": "AllocNodes",
    "any": "HealthCheckNodeState",
    "any yes true 1": "EnforcePartLimits",
    "-1 infinite none": "SuspendTime",
}

_NOT_NEEDED = {
    "Rota finds its machines by `rota up`, `rota agent` and their tokens": """
        ClusterName SlurmctldHost SlurmctldAddr SlurmctldPort SlurmdPort ControlMachine ControlAddr
        BackupController BackupAddr NodeAddr BcastAddr Port SrunPortRange SchedulerPort
        CommunicationParameters TreeWidth RoutePlugin MessageTimeout TCPTimeout KeepAliveTime
        SlurmctldTimeout EioTimeout EpilogMsgTime BatchStartTimeout GetEnvTimeout MaxNodeCount""",
    "Rota has its own users and credentials": """
        SlurmUser SlurmdUser AuthType AuthInfo AuthAltTypes AuthAltParameters CredType CryptoType
        JobCredentialPrivateKey JobCredentialPublicCertificate SchedulerAuth HashPlugin TLSType
        TLSParameters CertgenType CertgenParameters CertmgrType CertmgrParameters CacheGroups
        GroupUpdateForce GroupUpdateTime""",
    "Rota keeps its state and messages under ROTA_HOME": """
        StateSaveLocation SlurmdSpoolDir SlurmctldPidFile SlurmdPidFile SlurmctldLogFile
        SlurmdLogFile SlurmSchedLogFile SlurmSchedLogLevel SlurmctldDebug SlurmdDebug
        SlurmctldSyslogDebug SlurmdSyslogDebug DebugFlags LogTimeFormat PluginDir ReconfigFlags
        DataParserParameters""",
    "the event log is Rota's record of jobs": """
        AccountingStorageHost AccountingStorageBackupHost AccountingStorageExternalHost
        AccountingStoragePort AccountingStorageUser AccountingStoragePass AccountingStorageLoc
        AccountingStorageParameters AccountingStorageTRES AccountingStoreFlags
        AccountingStoreJobComment DefaultStorageHost DefaultStorageLoc DefaultStoragePass
        DefaultStoragePort DefaultStorageType DefaultStorageUser MaxDBDMsgs JobCompHost JobCompLoc
        JobCompParams JobCompPass JobCompPort JobCompUser JobAcctGatherType
        JobAcctGatherFrequency""",
    "Rota's agents find devices, and start and contain jobs, in their own way": """
        GresTypes AutoDetect ProctrackType TaskPlugin TaskPluginParam LaunchType
        PrEpPlugins PrEpParameters""",
    "Slurm itself does not use it": "LinkSpeed",
    "Rota computes priorities as it needs them": "PriorityCalcPeriod",
}

_NOT_CARRIED = {
    "Rota does not power nodes up and down": """
        SuspendProgram SuspendRate SuspendTime SuspendTimeout SuspendExcNodes SuspendExcParts
        SuspendExcStates ResumeProgram ResumeFailProgram ResumeRate PowerDownOnIdle""",
    "Rota uses it only as the time that a RebootProgram may take, for all nodes": "ResumeTimeout",
    "Rota does not manage or measure power, frequencies or traffic": """
        PowerPlugin PowerParameters CpuFreqDef CpuFreqGovernors GpuFreqDef AcctGatherNodeFreq
        AcctGatherEnergyType AcctGatherProfileType AcctGatherInterconnectType
        AcctGatherInfinibandType AcctGatherFilesystemType ExtSensorsType ExtSensorsFreq""",
    "accounts, QOS and their limits are in Slurm's database: add [[accounts]], [[qos]] and "
    "[[limits]]": "AccountingStorageType AccountingStorageEnforce",
    "its limits are in Slurm's database: add [[limits]] for the partition": "QOS",
    "to export ended jobs, follow `rota events`": "JobCompType",
    "Rota's only default is default_memory_per_cpu_mib": "DefMemPerNode DefMemPerGPU DefCpuPerGPU",
    "Rota has no such cap on one job; [[limits]] cap the sum of jobs": """
        MaxMemPerCPU MaxMemPerNode MaxCPUsPerSocket MaxTasksPerNode MaxStepCount VSizeFactor""",
    "Rota numbers jobs from 1, and has no cap on their number": """
        FirstJobId MaxJobId MaxJobCount""",
    "Rota refuses a job that none of its partitions could run": "EnforcePartLimits",
    "a batch job may be requeued unless it has --no-requeue": "JobRequeue MaxBatchRequeue",
    "no exit code requeues a job": "RequeueExit RequeueExitHold",
    "a job is stopped at its time limit": "OverTimeLimit ResvOverRun",
    "a node that was lost takes jobs again as soon as its agent is back": "ReturnToService",
    "the check runs on every node, busy or idle": "HealthCheckNodeState",
    "Rota has only the prologs and epilogs of nodes and of the controller": """
        TaskProlog TaskEpilog SrunProlog SrunEpilog ResvProlog ResvEpilog UnkillableStepProgram
        SlurmctldPrimaryOnProg SlurmctldPrimaryOffProg""",
    "one timeout, scripts.timeout_s, is for both": "PrologTimeout EpilogTimeout",
    "the CPUs and memory that are configured count, whatever the agent finds": "FastSchedule",
    "see [notifications]": "MailProg MailDomain",
    "every user sees all jobs and partitions": "PrivateData Hidden",
    "any machine that reaches the gateway may submit": "AllocNodes",
    "a partition that takes no jobs refuses them": "Alternate",
    "jobs of different users may share a node, unless they are exclusive": """
        ExclusiveUser ExclusiveTopo Exclusive MCSPlugin MCSParameters""",
    "usage counts CPUs, and each GPU as priority.cpus_per_gpu of them": """
        TRESBillingWeights TRESWeights""",
    "Rota's priority has no such factor or option": """
        PriorityWeightTRES PriorityWeightAssoc PriorityFlags PriorityParameters PriorityFavorSmall
        PrioritySiteFactorPlugin PrioritySiteFactorParameters PriorityUsageResetPeriod
        FairShareDampeningFactor""",
    "Rota's scheduler has no such option": """
        SchedulerParameters SelectTypeParameters DependencyParameters PreemptParameters PreemptMode
        TopologyParam SchedulerRootFilter LLN ReqResv""",
    "without a PreemptType, nothing is preempted": "PreemptExemptTime",
    "Rota has one topology, from topology.conf": "Topology",
    "it belongs to the other topology plugin": "SwitchName Switches BlockName BlockSizes Nodes",
    "Rota does not load Slurm's plugins": """
        JobSubmitPlugins CliFilterPlugins PlugStackConfig SlurmctldPlugstack BurstBufferType
        BurstBufferParameters JobContainerType NamespaceType SwitchType SwitchParameters
        CoreSpecPlugin CheckpointType JobCheckpointDir Layouts""",
    "list such features as changeable_features": "NodeFeaturesPlugins",
    "Rota has no MPI plugins": "MpiDefault MpiParams",
    "Rota does not bind a job to the cores or GPUs that are nearest to each other": """
        Cores CPUs Links CpuBind RestrictedCoresPerGPU""",
    "it needs the node's CPUs and RealMemory": "CoreSpecCount CpuSpecList MemSpecLimit",
    "Rota does not schedule disk space; make it one of the node's `resources`": "TmpDisk",
    "Rota has no such setting": """
        AllowSpecResourcesUsage BcastExclude BcastParameters SbcastParameters FederationParameters
        Flags InactiveLimit InteractiveStepOptions JobAcctGatherParams JobFileAppend KillOnBadExit
        LaunchParameters MemLimitEnforce MsgAggregationParams PrologFlags PropagatePrioProcess
        PropagateResourceLimits PropagateResourceLimitsExcept SallocDefaultCommand ScronParameters
        SlurmctldParameters SlurmdParameters TmpFS TrackWCKey UnkillableStepTimeout UsePAM
        WaitTime X11Parameters""",
}

_CARRIED = """
    AllowAccounts AllowGroups AllowQos Boards CompleteWait CoresPerSocket Count Default DefaultTime
    DefMemPerCPU DenyAccounts DenyQos DisableRootJobs DownNodes Epilog EpilogSlurmctld Feature
    Features File GraceTime Gres HealthCheckInterval HealthCheckProgram KillWait Licenses
    MaxArraySize MaxCPUsPerNode MaxNodes MaxTime MinJobAge MinNodes Name NodeName NodeSet
    OverSubscribe PartitionName PreemptType Priority PriorityDecayHalfLife PriorityJobFactor
    PriorityMaxAge PriorityTier PriorityType PriorityWeightAge PriorityWeightFairshare
    PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS Procs Prolog
    PrologEpilogTimeout PrologSlurmctld RealMemory Reason RebootProgram RootOnly SchedulerTimeSlice
    SchedulerType SelectType Shared SlurmdTimeout Sockets SocketsPerBoard State ThreadsPerCore
    TopologyPlugin Type Weight"""


def _by_key(table: Mapping[str, str]) -> dict[str, str]:
    return {key.lower(): reason for reason, keys in table.items() for key in keys.split()}


_SAME_VALUES = _by_key(_AS_ROTA_DOES)
_WHY_NEEDLESS, _WHY_DROPPED = _by_key(_NOT_NEEDED), _by_key(_NOT_CARRIED)
_SPELLING = {
    key.lower(): key
    for keys in (*_NOT_NEEDED.values(), *_NOT_CARRIED.values(), _CARRIED)
    for key in keys.split()
}
# Their reasons above are for gres.conf and topology.conf.
_OF_OTHER_FILES = ("nodes", "cpus", "cores", "switches", "flags")


class Leftovers:
    def __init__(self) -> None:
        self._hints: dict[str, str] = {}

    def report(self, record: Record, is_in_slurm_conf: bool = True) -> None:
        report = record.report
        for setting in record.leftovers():
            name = setting.name
            if setting.plugin() in _SAME_VALUES.get(name, "").split():
                continue
            if name in _WHY_NEEDLESS:
                report.needless(setting, _WHY_NEEDLESS[name])
            elif name in _WHY_DROPPED and not (is_in_slurm_conf and name in _OF_OTHER_FILES):
                report.dropped(setting, _WHY_DROPPED[name])
            elif name in _SPELLING:
                report.dropped(setting, "it does not belong on this line")
            else:
                report.dropped_key(setting, f"Rota does not know this key{self._hint(setting)}")

    def _hint(self, setting: Setting) -> str:
        if setting.name not in self._hints and len(self._hints) < MAX_SUGGESTIONS:
            close = difflib.get_close_matches(setting.name[:100], _SPELLING, 1, 0.8)
            self._hints[setting.name] = f"; did you mean {_SPELLING[close[0]]}?" if close else ""
        return self._hints.get(setting.name, "")
