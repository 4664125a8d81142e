# What Berth does for the benchmark's pods, less the totals, which OPA does not keep.
package berth

defaults := {
	"limits": {"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "16Mi"},
	"requests": {"cpu": "1m", "memory": "1Mi", "ephemeral-storage": "1Mi"},
}

maxima := {"cpu": 8, "memory": units.parse("32Gi"), "ephemeral-storage": units.parse("500Gi")}

patch := [{"op": "add", "path": sprintf("/spec/containers/%d/resources", [index]), "value": defaults} |
	some index, container in input.request.object.spec.containers
	not container.resources.limits
]

violations contains name if {
	some container in input.request.object.spec.containers
	some name, most in maxima
	not within(container, name, most)
}

within(container, name, most) if units.parse(container.resources.limits[name]) <= most

review(response) := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": object.union({"uid": input.request.uid}, response),
}

mutate := review({"allowed": true, "patchType": "JSONPatch", "patch": base64.encode(json.marshal(patch))})

validate := review({"allowed": count(violations) == 0})
