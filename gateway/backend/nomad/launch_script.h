/* What Nomad runs in a task to start the shim. It speaks the lines of shim/protocol.h.
 *
 * Its arguments are the session's ID, which is only there for Nomad's log, the name of the shim's
 * file, its possible sizes, and "host" if the task shares the host's processes.
 *
 * The task's folders are writable by all. So the script enters its own folder first, and then
 * checks the folder that it is in: the name may have been given to another meanwhile. It changes
 * variables and the directory only in a subshell, as the shim reads the task's from the shell
 * itself. After a refusal it waits, as Nomad may drop the last output of a command that ends.
 *
 * Nomad does not end stdin when the gateway dies, so every read has a time limit. Few shells have
 * `read -t`, and BusyBox's `timeout` leaves a child to the task's first process. */
#pragma once

#include "shim/protocol.h"

static const char launch_script[] =
    /* Nomad 1.6 starts the execs of raw_exec in /, and not where the task runs. */
    "[ \"$4$PWD\" != host/ ] || cd \"$NOMAD_TASK_DIR/..\"\n"
    "(\n"
    "PATH=/usr/sbin:/usr/bin:/sbin:/bin:/busybox:/run/current-system/sw/bin\n"
    "unset CDPATH IFS; export LC_ALL=C; shim=./$2 new=./upload.$$ task=0\n"
    "[ \"$4\" != host ] || task=$PPID\n"
    "within() {\n"
    "  seconds=$1; shift; { \"$@\" <&3 & } 3<&0; reader=$!\n"
    "  ( trap '[ $! = $reader ] || kill -9 $!; wait; exit' TERM\n"
    "    sleep $seconds & wait; kill -9 $reader ) &\n"
    "  wait $reader; set -- $?; kill $!; wait; return $1\n"
    "}\n"
    "read_line() { read -r line && echo \"$line\"; }\n"
    "unfit() { echo \"" SHIM_UNFIT "$1\"; within 5 read -r _; exit; }\n"
    "enter() {\n"
    "  cd -P \"$1\" && { [ -d .orch ] || mkdir -m 700 .orch || [ -d .orch ]; } &&\n"
    "    cd -P .orch && [ -O . ] && [ .. -ef \"$1\" ] &&\n"
    "    { listed=$(exec ls -ldn . $shim); case $listed in drwx--[-S]---[\\ .]*) ;; *) false; "
    "esac; }\n"
    "}\n"
    "is_whole() {\n"
    "  for size in $1; do case $listed in *' '$size' '*) [ -x $shim ] && return; esac; done; "
    "false\n"
    "}\n"
    "runs_programs() {\n"
    "  true >$new && chmod 700 $new && $new || { rm -f $new; false; }\n"
    "}\n"
    "upload() {\n"
    "  echo \"" SHIM_UPLOAD "$(uname -m)\"\n"
    "  size=$(within 30 read_line) && within 30 head -c \"$size\" >$new &&\n"
    "    $new check \"$size\" && mv -f $new $shim ||\n"
    "    { rm -f $new; unfit 'the shim could not be written to the task, or not run there'; }\n"
    "}\n"
    "need() {\n"
    "  for tool; do command -v $tool >/dev/null || unfit \"the task has no $tool\"; done\n"
    "}\n"
    "for place in \"$NOMAD_TASK_DIR\" \"$NOMAD_TASK_DIR/../tmp\"; do\n"
    "  [ -n \"$NOMAD_TASK_DIR\" ] && enter \"$place\" || continue\n"
    "  is_whole \"$3\" ||\n"
    "    { need chmod rm uname head mv sleep; runs_programs || continue; upload; }\n"
    "  exec $shim serve $$ $task\n"
    "done\n"
    "need mkdir ls\n"
    "unfit 'the task has no writable folder in which a program can run'\n"
    ") 2>/dev/null\n"
    "exit\n";
