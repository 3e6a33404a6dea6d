# Each target is <name>.c with its inputs in corpus/<name>/. Without libFuzzer it replays them.

# The functions that shim.c replaces with its own __wrap_NAME.
shim_stand_ins = []
foreach name : ['audit_write', 'audit_write_cancel', 'companion_serial', 'reconciler_add',
                'recorder_add', 'recorder_close', 'recorder_flush', 'recorder_open',
                'rpc_open_stream', 'rpc_pool_connect', 'yamux_widen']
  shim_stand_ins += '-Wl,--wrap=' + name
endforeach

fuzz_targets = {
  'cron': model,
  'exec': stream,
  'filter': model,
  'grpc': node,
  'hcl': cli,
  'msgpack': rpc,
  'policy': auth,
  'recording': cli,
  'session': [stream, cmocka],
  'sftp': copy,
  'shim': [gateway, cmocka, declare_dependency(link_args: shim_stand_ins)],
  'text': cli,
  'websocket': http,
  'yamux': mux,
}

foreach name, library : fuzz_targets
  if get_option('libfuzzer')
    executable('fuzz_' + name, name + '.c', dependencies: library, link_args: '-fsanitize=fuzzer')
  else
    test('fuzz_' + name, executable('fuzz_' + name, name + '.c', 'replay.c', dependencies: library),
         args: meson.current_source_dir() / 'corpus' / name, timeout: 120)
  endif
endforeach
