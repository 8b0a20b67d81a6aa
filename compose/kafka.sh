#!/bin/sh
# Runs the broker (`serve`), gives it the generated ACLs (`grant`), or runs Kafka's ACL command as
# its administrator (`acls ARGUMENTS`). The defaults are the container's paths.
set -eu
config=${ROTA_KAFKA_CONFIG:-/rota/config}
set -f
java="java -cp ${ROTA_KAFKA_JARS:-/opt/kafka/libs}/* -Dlog4j2.configurationFile=log4j2.properties"
brief="-Xmx128m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
cd "$config"

acls() {
    $java $brief org.apache.kafka.tools.AclCommand --command-config admin.properties \
        --bootstrap-server "$(sed -n 's/^bootstrap.servers=//p' admin.properties)" "$@"
}

case ${1-} in
serve)
    if [ ! -e "$(sed -n 's/^log.dirs=//p' server.properties)/meta.properties" ]; then
        # A fixed id, so that new credentials go with the old volume.
        $java $brief kafka.tools.StorageTool format -t cm90YS1jb21wb3NlLTAwMQ -c server.properties
    fi
    exec $java -Xmx1g kafka.Kafka server.properties
    ;;
grant)
    started=
    while read -r arguments; do
        acls $arguments &
        started="$started $!"
    done <acls
    for each in $started; do wait "$each"; done
    ;;
acls)
    shift
    acls "$@"
    ;;
*)
    echo "usage: kafka.sh serve | grant | acls ARGUMENTS" >&2
    exit 2
    ;;
esac
