#!/usr/bin/env bash
# Backs up, moves and restores the dynamic host volumes of a replica. See docs/recipes.md.
#
# A new folder gets a volume's name only when its data is in and the old copy has lost that name.
# No data is destroyed. After an interruption, run the same command again.
#
# The scripts that run on a node are in single quotes on purpose.
# shellcheck disable=SC2016
set -euo pipefail
shopt -s inherit_errexit

usage="usage: replica.sh backup JOB ARCHIVES
       replica.sh move NODE VOLUME...
       replica.sh restore ARCHIVES NODE VOLUME...
       replica.sh retire NODE VOLUME..."
export NOMAD_NAMESPACE=${NOMAD_NAMESPACE:-default}
# On each node, it holds the new folders and the old ones that are kept.
base=${REPLICA_FOLDER:-/srv/nomad-replicas}
home=$base/$NOMAD_NAMESPACE

say() { printf 'replica.sh: %s\n' "$*" >&2; }
fail() { say "$@" && exit 1; }
digest() { sha256sum <<<"$*" | cut -c -16; }

# on NODE SCRIPT ARGUMENT... runs a script on the node of this name.
on() {
  local node=$1 script=$2 word command='bash -euo pipefail -c'
  shift 2
  for word in "$script" - "$@"; do command+=" '${word//\'/\'\\\'\'}'"; done
  ssh -- "$node" "$command"
}

pack() { on "$1" 'tar --create --numeric-owner --sparse --xattrs --xattrs-include="*" -C "$1" .' "$2" </dev/null; }
checksum() { on "$1" 'tar --create --numeric-owner --format=gnu --sort=name -C "$1" . | sha256sum' "$2" </dev/null; }
new_folder() { on "$1" 'mkdir -p "$1" && mktemp -d "$1/$2.XXXXXX"' "$home" "$2" </dev/null; }

# unpack NODE FOLDER fills a new folder from standard input, and removes it if that fails.
unpack() {
  on "$1" 'tar --extract --same-permissions --numeric-owner --xattrs --xattrs-include="*" -C "$1" ||
    { rm -rf -- "$1"; false; }' "$2"
}

# Reads the namespace's host volumes and the nodes.
look() {
  map=$(nomad-enrich volumes --type host --json)
  nodes=$(nomad node status -json)
  jq -e 'all(.Warnings[]; .Code | test("^(jobs|allocations|host-volumes|nodes)-") | not)' <<<"$map" >/dev/null ||
    fail "not everything could be read"
}

# copies VOLUME FILTER applies a jq filter to the list of the volume's copies.
copies() {
  jq -r --arg name "$1" --arg namespace "$NOMAD_NAMESPACE" \
    '[.Volumes[] | select(.VolumeName == $name and .NodeID and (.Namespace // $namespace) == $namespace)] | '"$2" <<<"$map"
}

# copy VOLUME MEMBER gives a member of the copy that is being worked on, or nothing.
copy() { copies "$1" "map(select(${only:-true}))[0].$2 // empty"; }

# node NAME-OR-ID MEMBER gives a member of a node, or nothing for one that Nomad doesn't know.
node() {
  jq -r --arg node "$1" "map(select(.ID == \$node or .Name == \$node)) | max_by(.Status == \"ready\") | .$2 // empty" <<<"$nodes"
}

# A node is ineligible while a replica is kept off its volume. Several runs may share that, so each
# leaves a mark on the node, and the last to finish opens the node if one of them closed it.
declare -A marked
close() {
  local id=$1 mark
  mark=$(digest "$NOMAD_NAMESPACE $2")
  [[ $(node "$id" Status) == ready ]] || return 0
  marked[$2]=$id
  on "$(node "$id" Name)" 'mkdir -p "$1" && touch "$1/$2.busy"' "$base/.marks" "$id-$mark" </dev/null
  [[ $(nomad node status -t '{{.SchedulingEligibility}}' "$id") == eligible ]] || return 0
  on "$(node "$id" Name)" 'touch "$1/$2.closed"' "$base/.marks" "$id-$mark" </dev/null
  nomad node eligibility -disable "$id" >&2
}

reopen() {
  local id=$1 closed
  [[ $(node "$id" Status) == ready ]] || return 0
  closed=$(on "$(node "$id" Name)" 'rm -f "$1/$2-$3.busy"; shopt -s nullglob; busy=("$1/$2"-*.busy)
    ((${#busy[@]})) || printf "%s\n" "$1/$2"-*.closed' "$base/.marks" "$id" "$(digest "$NOMAD_NAMESPACE $2")" </dev/null)
  if [[ $closed ]]; then
    nomad node eligibility -enable "$id" >&2
    on "$(node "$id" Name)" 'xargs -d "\n" rm -f --' <<<"$closed"
  fi
  unset 'marked[$2]'
}

reopen_all() {
  local volume
  for volume in "${!marked[@]}"; do reopen "${marked[$volume]}" "$volume"; done
}

# Fails unless Nomad can take the volume's name and leave its data.
check_old_copy() {
  local id state
  id=$(copy "$1" NodeID)
  state=$(node "$id" Status)
  [[ $(copy "$1" VolumeID) ]] || fail "$1 is static, so only its client's configuration can take its name"
  if [[ $state == ready ]]; then
    [[ $(copy "$1" HostPath) ]] || fail "the node has not reported the folder of $1 yet"
    [[ $(copy "$1" 'Problems | map(select(.Code == "same-disk"))[0]') == "" ]] ||
      fail "$1 shares its folder with another volume, whose files a delete would take too"
  elif [[ ${state:-down} != down || $(copy "$1" 'Allocations[0]') ]]; then
    fail "the node of $1 is ${state:-gone}, and a replica may still run there"
  fi
}

# Nomad's delete destroys a folder that a plugin made, so its data is first kept under another name.
keep() {
  local id name path plugin kept
  id=$(copy "$1" NodeID)
  name=$(node "$id" Name)
  path=$(copy "$1" HostPath)
  plugin=$(nomad volume status -type host -t '{{.PluginID}}' "$(copy "$1" VolumeID)")
  if [[ $(node "$id" Status) != ready || ! $plugin ]]; then
    say "the old data of $1 stays on ${name:-$id} in ${path:-its folder}"
    return
  fi
  kept=$(new_folder "$name" "$1.kept")
  # Hard links take no room, and are enough where the delete only unlinks, as mkdir's does.
  on "$name" '{ [[ $3 == mkdir ]] && cp -al "$1/." "$2" 2>/dev/null; } ||
    { rm -rf -- "$2"; mkdir "$2"; cp -a --reflink=auto "$1/." "$2"; } || { rm -rf -- "$2"; false; }' \
    "$path" "$kept" "$plugin" </dev/null || fail "the old data of $1 cannot be kept in $home on $name, so it keeps its name"
  say "the old data of $1 is kept on $name in $kept"
}

users_of() { for volume; do copy "$volume" 'Allocations[]?.ID'; done; }
last_users_of() { for volume; do copy "$volume" LastUser.ID; done; }

# Returns once no allocation has these volumes, and their nodes take no new one.
stop_users() {
  local volume users user stopped='' deadline=$((SECONDS + 600))
  while :; do
    for volume; do close "$(copy "$volume" NodeID)" "$volume"; done
    look
    users=$(users_of "$@")
    [[ $users ]] || return 0
    ((SECONDS < deadline)) || fail "the replica did not stop within ten minutes"
    for user in $users; do
      [[ $stopped == *$user* ]] || nomad alloc stop -detach "$user" >/dev/null
      stopped+=$user
    done
    sleep 1
  done
}

# take_names LAST-USERS VOLUME... deletes the volumes, unless they were used since they were kept.
take_names() {
  local before=$1 volume id force
  shift
  look
  [[ $(users_of "$@")$(last_users_of "$@") == "$before" ]] || fail "a replica has used the volumes meanwhile; run this again"
  for volume; do
    id=$(copy "$volume" VolumeID)
    [[ $(node "$(copy "$volume" NodeID)" Status) == ready ]] && force=false || force=true
    # The delete guard would refuse, because the job needs the name.
    nomad operator api -X DELETE -H 'X-Nomad-Enrich-Skip-Guard: 1' \
      "/v1/volume/host/$id?namespace=$NOMAD_NAMESPACE&force=$force" </dev/null >&2
  done
  look
  for volume; do [[ ! $(copy "$volume" VolumeID) ]] || fail "Nomad did not delete the old copy of $volume"; done
}

# While a volume has no name, a Nomad variable says which folder is to get it.
record() { echo "nomad-enrich/replica/$(digest "$1")"; }
recorded() { nomad var get -item "$2" "$(record "$1")" 2>/dev/null || true; }

# Fails unless the replica could start on the new node once it has these volumes there.
check_new_node() {
  local volume others reported
  [[ $(node "$new" Status) == ready ]] || fail "no ready node is called $new"
  others=$(jq -r --arg node "$(node "$new" ID)" '.Volumes as $all | $ARGS.positional as $named
    | [$all[] | select(.VolumeName | IN($named[])) | .WantedBy[]] as $wants
    | [$all[] | select(any(.WantedBy[]; IN($wants[]) or (.Index == null and (del(.Index) | IN($wants[] | del(.Index))))))]
    | map(.VolumeName) - $named - map(select(.NodeID == $node).VolumeName) | unique | join(" ")' --args "$@" <<<"$map")
  [[ ! $others ]] || fail "the replica also needs $others on $new; name that too"
  for volume; do
    reported=$(node "$new" "HostVolumes[\"$volume\"] | select(.) | .ID")
    [[ ! $(node "$new" "HostVolumes[\"$volume\"]") || $reported == "$(copy "$volume" VolumeID)" && $reported ||
    $reported == "$(recorded "$volume" old_id)" && $reported ]] || fail "$new has another volume called $volume"
  done
  on "$new" 'mkdir -p "$1"' "$home" </dev/null
}

# Copies a volume from its old node, and prints the new folder.
transfer() {
  local old path folder before after
  old=$(node "$(copy "$1" NodeID)" Name)
  path=$(copy "$1" HostPath)
  folder=$(new_folder "$new" "$1")
  pack "$old" "$path" | unpack "$new" "$folder"
  before=$(checksum "$old" "$path")
  after=$(checksum "$new" "$folder")
  [[ $before == "$after" ]] || fail "the copy of $1 in $folder on $new differs from its source"
  echo "$folder"
}

# A restored folder has this in its name, so that a second run does not restore over newer data.
restored_name() { echo "$1.$(digest "$archives $(grep -F "  $1.tar" "$archives/SHA256SUMS")")"; }

extract() {
  local folder
  folder=$(new_folder "$new" "$(restored_name "$1")")
  unpack "$new" "$folder" <"$archives/$1.tar"
  echo "$folder"
}

is_done() {
  [[ $(copy "$1" NodeID) == "$(node "$new" ID)" ]] &&
    [[ $verb == move || $(copy "$1" HostPath) == "$home/$(restored_name "$1")".* ]]
}

write_record() {
  local id modes
  id=$(copy "$1" VolumeID)
  if [[ $id ]]; then
    modes=$(nomad volume status -type host -json "$id" | jq -c '.RequestedCapabilities // []')
    set -- "$1" "$2" "old_id=$id" "old_node=$(copy "$1" NodeID)" "modes=$modes"
  else
    set -- "$1" "$2" "old_id=$(recorded "$1" old_id)" "old_node=$(recorded "$1" old_node)" "modes=$(recorded "$1" modes)"
  fi
  nomad var put -force "$(record "$1")" "volume=$1" "folder=$2" "node=$(node "$new" ID)" "${@:3}" >/dev/null
}

register() {
  local folder modes
  folder=$(recorded "$1" folder)
  modes=$(recorded "$1" modes)
  [[ $(recorded "$1" node) == "$(node "$new" ID)" && ! $(copy "$1" NodeID) ]] || fail "another run is moving $1"
  # Where the old copy's modes are not known, it gets them all.
  jq -nr --arg name "$1" --arg node "$(node "$new" ID)" --arg folder "$folder" --argjson modes "${modes:-null}" '
    "type = \"host\"\nname = \($name | tojson)\nnode_id = \($node | tojson)\nhost_path = \($folder | tojson)",
    (($modes // [("reader-only", "writer", "single-writer", "multi-writer")
      | {AccessMode: "single-node-\(.)", AttachmentMode: "file-system"}])[]
    | "capability {\naccess_mode = \(.AccessMode | tojson)\nattachment_mode = \(.AttachmentMode | tojson)\n}")' |
    nomad volume register - >&2
  say "$1 is now $folder on $new"
}

# Moves or restores the volumes.
switch() {
  local volume before pending=() existing=()
  declare -A folders
  look
  for volume; do
    (($(copies "$volume" length) < 2)) || fail "$volume has several copies; retire all but one first"
    if is_done "$volume"; then
      say "$volume is on $new already$([[ $verb == move ]] || echo ", from these archives; to restore it again, rename their folder")"
      marked[$volume]=$(node "$new" ID)
      continue
    fi
    pending+=("$volume")
    if [[ $(copy "$volume" NodeID) ]]; then
      check_old_copy "$volume"
      [[ $verb == restore || $(node "$(copy "$volume" NodeID)" Status) == ready ]] || fail "the node of $volume is down; restore it"
      existing+=("$volume")
    else
      [[ $verb == restore || $(recorded "$volume" node) == "$(node "$new" ID)" ]] ||
        fail "$volume doesn't exist, and no move of it to $new was begun"
      marked[$volume]=$(recorded "$volume" old_node)
    fi
  done
  check_new_node "$@"
  if [[ $verb == restore ]]; then
    for volume in "${pending[@]}"; do
      (cd "$archives" && grep -F "  $volume.tar" SHA256SUMS | sha256sum --check --quiet) ||
        fail "$archives has no sound archive of $volume"
    done
    for volume in "${pending[@]}"; do folders[$volume]=$(extract "$volume"); done
  fi

  stop_users "${existing[@]}"
  before=$(last_users_of "${existing[@]}")
  for volume in "${existing[@]}"; do
    keep "$volume"
    [[ $verb == restore ]] || folders[$volume]=$(transfer "$volume")
  done
  for volume in "${!folders[@]}"; do write_record "$volume" "${folders[$volume]}"; done
  take_names "$before" "${existing[@]}"
  reopen_all
  for volume in "${pending[@]}"; do register "$volume"; done
  for volume; do nomad var purge "$(record "$volume")" >/dev/null; done
  [[ $(nomad node status -t '{{.SchedulingEligibility}}' "$(node "$new" ID)") == eligible ]] ||
    say "$new is ineligible, so the replica waits"
}

# Takes the name from a duplicate.
retire() {
  local id volume before existing=()
  look
  id=$(node "$1" ID)
  id=${id:-$1}
  [[ $id =~ ^[0-9a-f-]{36}$ ]] || fail "no node is called $1; name one that Nomad has forgotten by its ID"
  only=".NodeID == \"$id\""
  shift
  for volume; do
    marked[$volume]=$id
    [[ $(copy "$volume" NodeID) ]] || { say "$volume has no copy on that node" && continue; }
    (($(copies "$volume" length) > 1)) || fail "that is the only copy of $volume"
    check_old_copy "$volume"
    [[ ! $(users_of "$volume") ]] || fail "that copy of $volume is in use"
    if [[ $(node "$id" Status) == ready && $(nomad volume status -type host -t '{{.PluginID}}' "$(copy "$volume" VolumeID)") ]] &&
      (($(copies "$volume" "(.[] | select($only).HostPath) as \$path | map(select(.HostPath == \$path)) | length") > 1)); then
      fail "another copy of $volume has the same path, $(copy "$volume" HostPath); on shared storage, a delete would take its files too"
    fi
    existing+=("$volume")
  done
  for volume in "${existing[@]}"; do close "$id" "$volume"; done
  before=$(last_users_of "${existing[@]}")
  for volume in "${existing[@]}"; do keep "$volume"; done
  take_names "$before" "${existing[@]}"
}

backup() {
  local part volume node path
  [[ ! -e $2 ]] || fail "$2 exists already, and no backup is overwritten"
  part=$(mktemp -d "${2%/}.part.XXXXXX")
  nomad-enrich volumes --job "$1" --check --strict --json >"$part/volumes.json" || { rm -r -- "$part" && exit 1; }
  jq -r '[.Volumes[] | select(.Type == "host" and .VolumeID)] | group_by(.VolumeName)[]
    | if length > 1 then error("\(.[0].VolumeName) has several copies") else .[0] end
    | .VolumeName, .NodeName, .HostPath' "$part/volumes.json" >"$part/list"
  [[ -s $part/list ]] || { rm -r -- "$part" && fail "job $1 has no dynamic host volume"; }
  while read -r volume && read -r node && read -r path; do
    check_name "$volume"
    pack "$node" "$path" >"$part/$volume.tar" || { rm -r -- "$part" && fail "$volume could not be read, or changed meanwhile"; }
    (cd "$part" && sha256sum -- "$volume.tar") >>"$part/SHA256SUMS"
  done <"$part/list"
  rm -- "$part/list"
  mv -T -- "$part" "$2"
}

check_name() { [[ $1 =~ ^[][A-Za-z0-9._][][A-Za-z0-9._-]*$ ]] || fail "a volume's name may have only letters, digits and ._-[]"; }

verb=${1:-}
trap reopen_all EXIT
case $verb:$# in
  backup:3) backup "$2" "$3" ;;
  move:[012] | retire:[012] | restore:[0123]) fail "$usage" ;;
  move:* | retire:* | restore:*)
    shift
    [[ $verb != restore ]] || { archives=$(realpath -e -- "$1") && shift; }
    new=$1
    for volume in "${@:2}"; do check_name "$volume"; done
    if [[ $verb == retire ]]; then retire "$@"; else switch "${@:2}"; fi
    ;;
  *) fail "$usage" ;;
esac
