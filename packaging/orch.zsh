#compdef orch
# Completion for zsh. The words come from the program itself: see cli/core/complete.h.
local -a offers
offers=(${(f)"$(${(Q)~words[1]} complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if (($? == 3)); then
    compset -P 1 '-*='
    _files
else
    local -a ending
    [[ ${offers[1]%%$'\t'*} == *: ]] && ending=(-S '')
    offers=("${(@)offers//\\/\\\\}")
    offers=("${(@)offers//:/\\:}")
    offers=("${(@)offers%$'\t'}")
    offers=("${(@)offers/$'\t'/:}")
    _describe 'command, flag or name' offers "${(@)ending}"
fi
