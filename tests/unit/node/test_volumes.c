#include "tests/unit/unit.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "node/storage/volumes/volumes.h"

static struct {
    char top[32];
    char *path;
    struct node_config config;
    struct node *node;
    struct volumes *volumes;
    struct host_volume *volume; /* registered at `path`, in "prod" */
    bool is_live;
    struct error err;
} rig;

static bool is_live(void *ctx, const char *alloc_id) {
    return rig.is_live;
}

static void wake(void *ctx) {
    loop_stop();
}

static void on_done(void *ctx, const struct host_volume *volume, const struct error *err) {
    rig.err = err ? *err : (struct error){0};
    loop_stop();
}

static void ignore_outcome(void *ctx, const struct host_volume *volume, const struct error *err) {
}

static void submit(enum volume_verb verb, bool replaces_namesake, volume_done_fn *done) {
    assert_int_equal(
        volumes_submit(rig.volumes, verb, rig.volume, replaces_namesake, done, NULL, &rig.err), 0);
}

static int outcome_of(enum volume_verb verb) {
    submit(verb, false, on_done);
    loop_run();
    return rig.err.code;
}

static int outcome_of_acquiring(char *namespace) {
    bool read_only;
    struct alloc alloc = {.id = "a1", .namespace = namespace};
    AUTO_FREE char *path = volumes_acquire(rig.volumes, &alloc, "data", &read_only, &rig.err);
    if (!path)
        return rig.err.code;
    assert_string_equal(path, rig.path);
    return 0;
}

static int set_up(void **state) {
    text_copy(rig.top, sizeof(rig.top), "/tmp/orch-volumes-XXXXXX");
    assert_non_null(mkdtemp(rig.top));
    rig.path = xasprintf("%s/data", rig.top);
    assert_int_equal(directory_make(rig.path, 0700, &rig.err), 0);
    rig.config =
        (struct node_config){.data_dir = rig.top, .volumes = {.dir = "", .plugin_dir = ""}};
    strings_add(&rig.config.volumes.allowed_paths, rig.top);
    rig.node = record_new(&node_type);
    rig.volumes = volumes_open(&rig.config, rig.node, is_live, NULL, &rig.err);
    rig.volume = record_new(&host_volume_type);
    AUTO_FREE char *id = id_new();
    text_replace(&rig.volume->id, id);
    text_replace(&rig.volume->name, "data");
    text_replace(&rig.volume->namespace, "prod");
    text_replace(&rig.volume->host_path, rig.path);
    return outcome_of(VERB_REGISTER);
}

static int tear_down(void **state) {
    volumes_stop(rig.volumes, wake, NULL);
    loop_run();
    volumes_free(rig.volumes);
    host_volume_freep(&rig.volume);
    node_freep(&rig.node);
    strings_clear(&rig.config.volumes.allowed_paths);
    free(rig.path);
    return directory_remove(rig.top, &rig.err);
}

static void test_volume_serves_only_its_namespace(void **state) {
    assert_int_equal(outcome_of_acquiring("dev"), ERR_NOT_FOUND);
    assert_int_equal(outcome_of_acquiring("prod"), 0);
}

static void test_registered_path_that_now_leads_outside_is_refused(void **state) {
    AUTO_FREE char *outside = xasprintf("%s/..", rig.top);
    assert_int_equal(rmdir(rig.path), 0);
    assert_int_equal(symlink(outside, rig.path), 0);
    assert_int_equal(outcome_of_acquiring("prod"), ERR_INVALID);
}

static void test_delete_waits_for_the_last_user_and_can_be_repeated(void **state) {
    rig.is_live = true;
    assert_int_equal(outcome_of_acquiring("prod"), 0);
    assert_int_equal(outcome_of(VERB_DELETE), ERR_CONFLICT);
    rig.is_live = false;
    assert_int_equal(outcome_of(VERB_DELETE), 0);
    assert_int_equal(outcome_of(VERB_DELETE), 0);
    assert_int_equal(outcome_of_acquiring("prod"), ERR_NOT_FOUND);
}

static void test_successor_waits_for_the_operation_on_its_deleted_namesake(void **state) {
    assert_int_equal(outcome_of(VERB_DELETE), 0);
    submit(VERB_REGISTER, false, ignore_outcome);
    AUTO_FREE char *id = id_new();
    text_replace(&rig.volume->id, id);
    submit(VERB_REGISTER, true, on_done);
    loop_run();
    assert_int_equal(rig.err.code, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_volume_serves_only_its_namespace),
        TEST(test_registered_path_that_now_leads_outside_is_refused),
        TEST(test_delete_waits_for_the_last_user_and_can_be_repeated),
        TEST(test_successor_waits_for_the_operation_on_its_deleted_namesake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
