"""Each command of Nomad's CLI that talks to a cluster, in an order in which they can run."""

# {x} is a name that one side has to itself, and the other fields are those of Side. After "!" the
# command fails at Nomad itself, mostly for want of a licence or a plugin.
COMMANDS = """
    agent-info
    server members
    server join {gossip}
    server force-leave absent.east
    license get !
    ui -show-url
    ui -show-url -authenticate
    monitor -log-level=debug
    monitor export -on-disk !

    namespace apply -description=new {x}
    namespace list
    namespace status {x}
    namespace inspect {x}
    namespace delete {x}
    node pool apply {pool_file}
    node pool list
    node pool info {x}
    node pool jobs default
    node pool nodes default
    node pool delete {x}

    acl bootstrap !
    acl policy apply {x} {policy_file}
    acl policy list
    acl policy info {x}
    acl policy self
    acl role create -name={x} -policy={x}
    acl role list
    acl role info {role}
    acl role update -description=new {role}
    acl token create -name={x} -policy={x}
    acl token list
    acl token self
    acl token info {token}
    acl token update -name={x}-new {token}
    acl token delete {token}
    acl auth-method create -name={x} -type=JWT -token-locality=local -max-token-ttl=1h {method}
    acl auth-method list
    acl auth-method info {x}
    acl auth-method update -max-token-ttl=2h {x}
    acl binding-rule create -auth-method={x} -bind-type=policy -bind-name={x}
    acl binding-rule list
    acl binding-rule info {rule}
    acl binding-rule update -description=new {rule}
    login -method={x} -login-token={jwt}
    acl binding-rule delete {rule}
    acl auth-method delete {x}
    acl role delete {role}
    acl policy delete {x}

    var put -out=table {x} key=value
    var list
    var get {x}
    var lock {x}/lock true
    var purge {x}

    job validate {job_file}
    job plan {job_file} !
    job run -detach {job_file}
    alloc exec {alloc} echo in
    exec {alloc} echo in
    alloc status {alloc}
    alloc checks {alloc}
    alloc logs {alloc}
    alloc fs {alloc} alloc/logs
    alloc fs {alloc} alloc/logs/main.stdout.0
    alloc fs -stat {alloc} alloc/logs/main.stdout.0
    alloc signal -s SIGCONT {alloc}
    alloc pause -state=pause {alloc} main !
    job action -job={x} -group=group -task=main greet
    action -job={x} -group=group -task=main greet
    status
    job status {x}
    job allocs {x}
    job inspect {hcl} {x}
    job history {x}
    job deployments {x}
    job tag apply -name=first {x}
    job tag unset -name=first {x}
    job eval -detach {x}
    eval list -job={x}
    eval status {eval}
    eval delete {eval} !
    service list
    service info {x}
    service delete {x} {service}
    scaling policy list
    scaling policy info {scaling}
    alloc restart {alloc}
    job restart -yes {x}
    job scale -detach {x} 1
    job scaling-events {x}
    alloc stop -detach {alloc}
    job stop -detach {x}
    job start -detach {x}
    stop -detach {x}
    start -detach {x}
    job stop -detach -purge {x}
    run -detach {job_file}
    job dispatch -detach {parameterized}
    job periodic force -detach {periodic}

    deployment pause {canary}
    deployment resume -detach {deployment}
    deployment list
    deployment status {deployment}
    deployment unblock -detach {deployment}
    deployment promote -detach {deployment}
    job promote -detach {job_with_canary}
    deployment fail -detach {canary}
    job revert -detach {x}-canary 0

    node status -verbose {node}
    node config -servers !
    node meta apply -node-id={node} key=value
    node meta read -node-id={node}
    node identity get {node}
    node identity renew {node}
    node intro create
    node eligibility -enable {node}
    node drain -disable -yes {node}

    plugin status
    volume status
    volume create {volume_file} !
    volume register {volume_file} !
    volume detach absent {node} !
    volume deregister absent !
    volume delete absent !
    volume snapshot create absent name !
    volume snapshot list -plugin=absent !
    volume snapshot delete absent name !
    volume claim list
    volume claim delete -y {node} !
    quota apply {quota_file} !
    quota list !
    quota status absent !
    quota inspect absent !
    quota delete absent !
    sentinel apply -scope=submit-job absent {policy_file} !
    sentinel list !
    sentinel read absent !
    sentinel delete absent !
    recommendation list !
    recommendation info absent !
    recommendation apply absent !
    recommendation dismiss absent !

    operator api /v1/namespaces
    operator metrics
    operator debug -duration=1s -interval=1s -pprof-duration=0s -output={folder} {no_other_agents}
    operator utilization !
    operator autopilot get-config
    operator autopilot set-config -max-trailing-logs=300
    operator autopilot health
    operator scheduler get-config
    operator scheduler set-config -memory-oversubscription=true
    operator gossip keyring list !
    operator gossip keyring install {gossip_key} !
    operator gossip keyring use {gossip_key} !
    operator gossip keyring remove {gossip_key} !
    operator root keyring list
    operator root keyring rotate {now}
    operator root keyring remove {active_key} !
    operator raft list-peers
    operator raft remove-peer -peer-id=absent !
    operator raft transfer-leadership -peer-id=absent !
    system reconcile summaries
    system gc
    operator snapshot save {folder}/snapshot
    operator snapshot redact {folder}/snapshot
    operator snapshot restore {snapshot}
"""

# Their help has -address, but they need Vault.
NOT_RUN = {"setup vault"}

# What the gateway says, where that is not what Nomad says. docs/nomad.md lists the same.
DIFFERENCES = {
    "acl bootstrap": "never passes acl/bootstrap",
    "operator metrics": "orch",
}
