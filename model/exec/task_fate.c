#include "model/exec/task_fate.h"

#include "base/text.h"

#define STOPPED "the task was stopped"

static const struct {
    const char *event, *fate;
} fates[] = {
    {"Restart Signaled", "the task was restarted"},
    {"Killing", STOPPED},
    {"Killed", STOPPED},
    {"Terminated", "the task exited"},
};

/* The first event tells: a restart goes on to kill the task, and a task that is killed exits. */
static const char *first_fate(const json_t *events, int64_t since_ns) {
    const json_t *event;
    size_t index;
    json_array_foreach (events, index, event)
        for (size_t i = 0; i < ARRAY_SIZE(fates) && json_int_at(event, "Time") >= since_ns; i++)
            if (text_equal(json_text_at(event, "Type"), fates[i].event))
                return fates[i].fate;
    return NULL;
}

const char *task_fate(const json_t *alloc, const struct session_info *session) {
    const json_t *state = json_object_get(json_object_get(alloc, "TaskStates"), session->task);
    /* A node that returns overwrites the status, but not why the allocation had to stop. */
    if (text_equal(json_text_at(alloc, "ClientStatus"), "lost") ||
        strstr(json_text_at(alloc, "DesiredDescription"), "node is down"))
        return "the task's node was lost";
    const char *fate = first_fate(json_object_get(state, "Events"), session->start_time_ns);
    return fate ? fate : text_equal(json_text_at(alloc, "DesiredStatus"), "stop") ? STOPPED : NULL;
}
