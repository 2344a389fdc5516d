# Gives a machine its own file systems, and then becomes its init process. Runs as PID 1 of new namespaces.
# Arguments: the machine's name and its folder.
set -eu

# A kubelet's mounts must reach the containers' mount namespaces.
mount --make-rshared /

# A new sysfs shows this machine's network devices. The kubelet reads the host's cgroups, and must not change them.
mount --rbind /sys/fs/cgroup "$2/cgroup"
mount -t sysfs sysfs /sys
mount --rbind "$2/cgroup" /sys/fs/cgroup
findmnt --noheadings --list --output TARGET --submounts "$2/cgroup" | while read -r target; do
  mount -o remount,bind,ro "/sys/fs/cgroup${target#"$2/cgroup"}"
done

mount --bind /dev/null /dev/kmsg
mount -t tmpfs -o mode=755 tmpfs /run
for folder in etc var/lib var/log; do
  mount --bind "$2/$folder" "/$folder"
done
hostname "$1"

echo booted
exec catatonit -P
