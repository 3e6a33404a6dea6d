plugin_protos = []
foreach name : ['schema', 'driver']
  plugin_protos += custom_target(input: name + '.proto', output: protoc_outputs,
                                 command: protoc_command)
endforeach
generated += plugin_protos
