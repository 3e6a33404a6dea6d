orch(1)

# NAME

orch - run commands inside the tasks of a fleet

# SYNOPSIS

*orch* _COMMAND_ [_FLAGS_] [_ARGUMENTS_]

# DESCRIPTION

orch gives you a shell or a pipe inside any running task, through one
authenticated address. It speaks Nomad's protocols.

*orch* _COMMAND_ *-h* lists a command's flags. They take one dash or two, and
come before the arguments. Whatever lists or shows takes *-json*.

# COMMANDS

*alloc exec* [*-job*] [*-task* _TASK_] _ALLOC_|_JOB_ [_COMMAND_ [_ARG_...]]
	Run a command, or a shell, in a task. On a terminal, *~.* at the start of a
	line hangs up and *~d* detaches. *-reason* _TEXT_ goes to the audit log.
	It reconnects after a lost connection, unless *-resume=false* is given.

*alloc port-forward* [*-job*] _ALLOC_|_JOB_ [_LOCAL_:]_REMOTE_...
	Forward ports of 127.0.0.1 to a task's loopback.

*alloc checks* _ALLOC_
	Show the latest results of an allocation's checks.

*job exec* [*-group* _G_] [*-task* _T_] [*-parallel* _N_] [*-timeout* _D_] _JOB_ _COMMAND_...
	Run a command in every running allocation of a job.

*session list* [*-state* _STATE_] [*-limit* _N_], *session status* _ID_
	List live and ended sessions, or show the one whose ID starts so.

*session attach* [*-write*|*-watch*] [*-e* _CHAR_] _ID_
	Return to your terminal, or watch another's. With *-write*, type in it.

*session kill* _ID_
	End a session, and tell its callers who did.

*alloc status* [_ALLOC_], *job status* [_JOB_], *node status* [_NODE_]
	List them, or show the one whose ID starts so.

*alloc logs* [*-job*] [*-task* _TASK_] [*-stderr*] [*-f*] [*-tail*] [*-n* _LINES_] [*-c* _BYTES_] _ALLOC_
	Print a task's output, or its last lines or bytes. *-f* follows it until the task has ended.

*alloc cp* [*-job*] [*-task* _TASK_] [*-user* _USER_] [*-reason* _TEXT_] _SOURCE_ _DESTINATION_
	Copy a file or a tree as *cp -r* does, with modes, times and links. One of the two is
	_ALLOC_:_PATH_. The status is 0 only if everything was copied.

*alloc signal* [*-s* _SIGNAL_] [*-task* _TASK_] _ALLOC_
	Signal one task or all. The default is SIGKILL.

*alloc restart* [*-task* _TASK_|*-all-tasks*] _ALLOC_
	Restart one task or all, in place.

*alloc stats* [*-task* _TASK_] _ALLOC_
	Show the CPU and memory that its tasks use.

*alloc gc* _ALLOC_, *node gc* _NODE_, *system gc*
	Remove the files of a finished allocation, or of all on a node; or forget
	all finished work of the region.

*job run* _FILE_, *job stop* _JOB_
	Run or stop a job, and wait for the outcome.

*node pool* apply|list|info|delete
	Manage node pools.

*server members*
	List the servers of a region.

*namespace* apply|list|status|delete
	Manage namespaces. *apply* takes a name or a spec file.

*acl bootstrap* [_FILE_]
	Create the first management token.

*acl policy* apply|list|info|delete++
*acl token* create|list|info|self|delete
	Manage who may do what.

*session export* [-output _FILE_] _SESSION_
	Write a recording as asciicast v2. The status is 2 if a part is missing.

*session play* [-speed _FACTOR_] [-idle-limit _DURATION_] _SESSION_|_FILE_
	Replay a recording. Space pauses and q quits.

*operator snapshot* save|restore _FILE_
	Back up a live server, or fill an empty store from a backup.

*tls ca create*, *tls cert create* -server|-client|-cli
	Write a certificate and its key to the current directory.

*plugin status* [_PLUGIN_]
	List CSI plugins, or show one and its health.

*plugin serve* raw_exec|exec
	Serve a driver to a Nomad or orch node, as a plugin. The node's agent runs it.

*agent* -config _PATH_|-dev
	Run a server, a node or both.

*agent* -nomad _HOST_:_PORT_ [-region _NAME_] [-http-port _PORT_]
	Be a gateway to the Nomad cluster with that RPC address.

*version*
	Print the version.

*volume* create|register [-type host|csi] [-detach] _FILE_
	Make a volume or adopt what exists, and wait until it is ready.

*volume status* [-type host|csi] [-verbose] [-node _ID_] [-node-pool _NAME_] [_VOLUME_]
	List volumes, or show one by its name or the start of its ID. -verbose also
	lists each CSI plugin's storage.

*volume delete* [-type host|csi] [-node _ID_] [-node-pool _NAME_] [-force] [-secret _K=V_] _VOLUME_
	Delete a volume. -force forgets a host volume whose node is gone.

*volume deregister* [-force] _VOLUME_
	Forget a CSI volume, and keep its data.

*volume detach* _VOLUME_ _NODE_
	Release a CSI volume from a node that is down.

*volume snapshot create* [-secret _K=V_] [-parameter _K=V_] _VOLUME_ _NAME_
	Take a snapshot of a CSI volume.

*volume snapshot list* [-plugin _ID_] [-secret _K=V_] [-per-page _N_] [-page-token _TOKEN_]
	List a CSI plugin's snapshots.

*volume snapshot delete* [-secret _K=V_] _PLUGIN_ _SNAPSHOT_
	Delete a snapshot.

Commands that list records take *-filter* _EXPR_, such as 'Name contains "web"'.

# ENVIRONMENT

Each variable falls back to its *NOMAD\_* twin, and a flag overrides both.

*ORCH_ADDR*, *ORCH_TOKEN*
	The agent's URL, by default http://127.0.0.1:4646, and an ACL token.

*ORCH_REGION*, *ORCH_NAMESPACE*
	Where to look.

*ORCH_CACERT*, *ORCH_TLS_SERVER_NAME*, *ORCH_SKIP_VERIFY*
	How to verify the agent's certificate.

*ORCH_CLIENT_CERT*, *ORCH_CLIENT_KEY*
	A certificate to show the agent.

# EXIT STATUS

0 for success and 1 for a failure. *job run* gives 2 if an allocation cannot be
placed. *alloc exec* and *session attach* give the command's status, as a shell
does, and 255 for a failure of their own.

# EXAMPLES

```
orch agent -dev -sample &
orch alloc exec -job sample
orch alloc exec -task db 8f3c pg_dump app > app.sql
```

# SEE ALSO

The manual in the source's _docs_ folder, starting with _cli.md_.
