# Goes before the commands that `check` tries. If they succeed, it prints what they loaded and started.
# glibc's loader logs each library that it initialises, and the shell remembers each program that it looked up.
export LD_DEBUG=files LD_DEBUG_OUTPUT=/var/tmp/.hwmatrix-loader

hwmatrix_print_record() {
    [ $? = 0 ] || return
    set +eux
    echo
    hash > "$LD_DEBUG_OUTPUT.shell" 2> /dev/null
    for log in "$LD_DEBUG_OUTPUT".*; do
        while read -r line; do
            case $line in
                *"calling init: $hwmatrix_folder"*) echo "$hwmatrix_marker${line#*calling init: }" ;;
                *"initialize program: "*) echo "$hwmatrix_marker${line#*initialize program: }" ;;
                *"$hwmatrix_folder"*) [ "$log" != "$LD_DEBUG_OUTPUT.shell" ] || echo "$hwmatrix_marker/${line#*/}" ;;
            esac
        done < "$log"
    done
    echo "$hwmatrix_marker$hwmatrix_started"
}

trap hwmatrix_print_record EXIT
