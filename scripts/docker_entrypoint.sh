#!/bin/sh
# Run a command of the image as the owner of the working folder, unless --user chose someone.
set -eu

user=$(id -u)
owner=$(stat -c %u:%g .)

if [ "$user" = 0 ] && [ "${owner%:*}" != 0 ]; then
    exec setpriv --reuid "${owner%:*}" --regid "${owner#*:}" --clear-groups --no-new-privs "$0" "$@"
elif [ "$user" = 0 ]; then
    echo "note: running as root, who owns $PWD. If the folder should be yours, make it" \
        "before you mount it: Docker makes a missing one as root." >&2
fi

# Only a warning, since the command may write somewhere else or not at all.
for folder in "$PWD" "$PWD/runs"; do
    if [ "${1:-}" != tensorboard ] && [ -e "$folder" ] && [ ! -w "$folder" ]; then
        echo "warning: user $user can't write to $folder (owner $(stat -c %u "$folder"))." \
            "Mount a folder of your own with -v \"\$PWD:$PWD\", and leave --user out." >&2
        break
    fi
done

case "${1:-}" in
    train | evaluate | export | plot)
        module=trpo.$1
        shift
        exec python -m "$module" "$@"
        ;;
    "" | -* | *=*) exec python -m trpo.train "$@" ;;
    *) exec "$@" ;;
esac
