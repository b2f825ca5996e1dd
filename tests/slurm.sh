#!/bin/bash
# Starts a one-node SLURM whose files are all in FOLDER, and runs COMMAND beside it:
#
#     tests/slurm.sh FOLDER COMMAND...
#
# It needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The cluster has
# its own process table and a network of loopback alone, and it ends when COMMAND does.
set -euo pipefail

if [ $$ != 1 ]; then
    exec unshare --net --uts --pid --fork --mount-proc --kill-child "$BASH" "$0" "$@"
fi
mkdir -p "$1"
folder=$(realpath "$1")
shift

ip link set lo up
# The resolver gives IPv4 addresses only to a machine that has one besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost

head -c 128 /dev/urandom > "$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge" \
    --pid-file="$folder/munge.pid" --log-file="$folder/munge.log" --seed-file="$folder/munge.seed" \
    2> /dev/null

export SLURM_CONF=$folder/slurm.conf
echo "CgroupPlugin=cgroup/v1" > "$folder/cgroup.conf"
# A stand-in, so that jobs can ask for a GPU.
echo "Name=gpu File=/dev/null" > "$folder/gres.conf"
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=1
GresTypes=gpu
MaxArraySize=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000 Gres=gpu:1
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
PartitionName=closed Nodes=localhost State=DOWN
END
slurmctld
slurmd
for _ in $(seq 300); do
    if [ "$(sinfo --noheader --partition=main --format=%t 2> /dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 0.1
done
tail "$folder"/slurm*.log >&2
exit 1
