#!/bin/sh
# A short tour of Berth. `make run` plays it on a fresh sandbox.
set -eu
cd "$(dirname "$0")/tour"

bold() { if [ -t 1 ]; then printf '\033[1m%s\033[0m\n' "$1"; else printf '%s\n' "$1"; fi; }
step() { echo; bold "# $1"; }
run() { printf '$ %s\n' "$1"; sh -c "$1" 2>&1; }
refused() { if run "$1"; then echo "This should have been refused." >&2; exit 1; fi; }
await() { kubectl wait --timeout=60s "$@" > /dev/null; }

step "Two tenants: acme on the plan pro, and hobby, whose first pod will open an account on free."
run 'kubectl apply -f tenants.yaml'
for namespace in acme hobby; do await -n "$namespace" --for=create serviceaccount/default; done

step "1. A pod names a ResourceLimit, and gets its placement and size. A dry run shows it."
run "kubectl apply -f search.yaml --dry-run=server -o jsonpath='{.spec.nodeSelector}{\"\\n\"}{.spec.containers[0].resources}{\"\\n\"}'"

step "2. The plan free has room for one server of the default size. The second is refused."
run 'kubectl -n hobby run first --image=example/mcp'
refused 'kubectl -n hobby run second --image=example/mcp'

step "   Even so, a Deployment that fills free can be updated: its new pod is admitted as the old one's replacement."
run 'kubectl -n hobby delete pod first'
run 'kubectl -n hobby create deployment server --image=example/mcp:1'
await -n hobby deployment/server --for=condition=Available
run 'kubectl -n hobby set image deployment/server mcp=example/mcp:2'
run 'kubectl -n hobby rollout status deployment/server --timeout=60s'

step "3. A pod asks for a GPU and a seat of a licence. Only node002 publishes a GPU, so the extender lets it land only there."
run 'kubectl apply -f resources.yaml -f vision.yaml'
await -n acme pod/vision --for=condition=Ready
run 'kubectl -n acme get pod vision -o custom-columns=NAME:.metadata.name,STATUS:.status.phase,NODE:.spec.nodeName,SCHEDULER:.spec.schedulerName'

step "4. One seat is left. Pods that need only a seat keep the default scheduler. The second waits behind a gate, and starts when the holder is deleted."
run 'kubectl apply -f solver-1.yaml'
await -n acme pod/solver-1 --for=condition=Ready
run 'kubectl apply -f solver-2.yaml'
await -n acme pod/solver-2 --for=condition=PodScheduled=False
run 'kubectl -n acme get pod solver-2'
run 'kubectl berth resource queue'
run 'kubectl -n acme delete pod solver-1'
await -n acme pod/solver-2 --for=condition=Ready
run 'kubectl -n acme get pod solver-2'

step "What each account uses, of what it may."
await account/acme --for=jsonpath='{.status.used.pods}'=2
await account/hobby --for=jsonpath='{.status.used.pods}'=1
run 'kubectl get accounts'
