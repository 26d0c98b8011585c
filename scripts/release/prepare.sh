#!/bin/sh
# npm's `prepare` hook: builds the programs when npm packs the project or installs it somewhere else.
set -eu

# npm also runs the hook after it has fetched a checkout's own dependencies. Nothing has to be built then.
case ${npm_command:-} in
  pack | publish | link) ;;
  *) if [ "${npm_config_local_prefix:-}" -ef . ] && [ "${npm_config_global:-}" != true ]; then exit 0; fi ;;
esac

# For a global install from git, npm first links the package's place to its temporary clone, then unpacks through
# that link, and then deletes the clone. A directory in place of the link keeps the files.
place=${npm_config_global_prefix:-}/lib/node_modules/$npm_package_name
case $PWD in
  */git-clone*)
    if [ -L "$place" ] && [ "$place" -ef . ] && ! [ "$npm_config_local_prefix" -ef . ]; then
      rm "$place"
      mkdir "$place"
    fi
    ;;
esac

# The build may have to run `npm ci`, which must not inherit these.
unset npm_config_global npm_config_location npm_config_dry_run
exec npm run build >&2
