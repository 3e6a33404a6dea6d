#compdef orch
# Completion for zsh. The words come from the program itself: see cli/complete.h.
local -a offers
offers=(${(f)"$(${(Q)~words[1]} complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if (($? == 3)); then
    compset -P 1 '-*='
    _files
else
    offers=("${(@)offers%$'\t'}")
    offers=("${(@)offers/$'\t'/:}")
    _describe 'command or flag' offers
fi
