# shellcheck shell=bash
# etcd, the API server, the controllers and the scheduler, which run in the hub.

readonly API_NAME=api.cluster.test

# Starts a program in the background with a log of its own: daemon NAME COMMAND...
daemon() {
  "${@:2}" &>>"$OUT/logs/$1.log" &
  disown
}

# certificate NAME SUBJECT [OPTION OF `openssl req`]...
certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj "$2" \
    -keyout "$STATE/$1.key" -out "$STATE/$1.crt" "${@:3}" 2>>"$OUT/logs/openssl.log"
}

signed_certificate() {
  certificate "$@" -CA "$STATE/ca.crt" -CAkey "$STATE/ca.key" -addext basicConstraints=CA:FALSE
}

# Writes $STATE/NAME.conf: kubeconfig NAME SUBJECT
kubeconfig() {
  signed_certificate "$1" "$2"
  cat >"$STATE/$1.conf" <<EOT
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$(host_address 4 "$HUB"):6443", certificate-authority: "$STATE/ca.crt"}}]
users: [{name: test, user: {client-certificate: "$STATE/$1.crt", client-key: "$STATE/$1.key"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
EOT
  chmod 600 "$STATE/$1.conf"
}

start_control_plane() {
  local address
  address=$(host_address 4 "$HUB")
  certificate ca /CN=podfence-tests
  signed_certificate api /CN=api -addext "subjectAltName=IP:$address,IP:10.96.0.1,DNS:$API_NAME"
  kubeconfig admin /O=system:masters/CN=admin
  kubeconfig proxy /CN=system:kube-proxy

  daemon etcd etcd --data-dir "$STATE/etcd"
  daemon kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
    --tls-cert-file "$STATE/api.crt" --tls-private-key-file "$STATE/api.key" --client-ca-file "$STATE/ca.crt" \
    --authorization-mode Node,RBAC --allow-privileged --service-cluster-ip-range 10.96.0.0/16,fd00:96::/112 \
    --service-account-issuer podfence-tests --service-account-key-file "$STATE/api.crt" \
    --service-account-signing-key-file "$STATE/api.key" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$STATE/admin.crt" --kubelet-client-key "$STATE/admin.key"
  within 120 kubectl get --raw /readyz
  daemon kube-controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false \
    --secure-port 0 --root-ca-file "$STATE/ca.crt" --flex-volume-plugin-dir "$STATE/volume-plugins"
  daemon kube-scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}
