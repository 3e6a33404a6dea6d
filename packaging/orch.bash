# shellcheck shell=bash
# Completion for bash. The words come from the program itself: see cli/core/complete.h.
_orch() {
    local words=() word glue='' offers
    # bash splits words at these characters, as in -address=http://host:4646.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        if ((${#words[@]})) && [[ $word && ($glue || $word != *[^=:@]*) ]]; then
            words[-1]+=$word
        else
            words+=("$word")
        fi
        [[ -z $word || $word == *[^=:@]* ]] && glue='' || glue=yes
    done
    COMPREPLY=()
    offers=$("${1/#\~\//$HOME/}" complete "${words[@]}" 2>/dev/null)
    if (($? == 3)); then
        compopt -o default
    elif [[ $offers ]]; then
        # bash replaces only what follows the last of those characters, and quotes nothing.
        local kept=$((${#words[-1]} - ${#2}))
        while IFS=$'\t' read -r word _; do
            [[ $word == *: ]] && compopt -o nospace
            printf -v word %q "${word:kept}"
            COMPREPLY+=("$word")
        done <<<"$offers"
    fi
}
complete -F _orch orch
