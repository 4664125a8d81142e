{{- define "berth.reference" -}}
{{- if .image.digest -}}
{{ .image.repository }}@{{ .image.digest }}
{{- else -}}
{{ .image.repository }}:{{ .image.tag | default .tag }}
{{- end -}}
{{- end -}}

{{- define "berth.image" -}}
{{ include "berth.reference" (dict "image" .Values.image "tag" .Chart.AppVersion) }}
{{- end -}}

{{/* A scheduler must match the API server. A vendor's suffix, as in v1.31.4-eks-2d5f260, is no tag of it. */}}
{{- define "berth.schedulerImage" -}}
{{- $version := regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version -}}
{{ include "berth.reference" (dict "image" .Values.scheduler.image "tag" $version) }}
{{- end -}}

{{/* The Secret that admission mounts. Nothing, if Berth keeps its own certificates. */}}
{{- define "berth.mountedSecret" -}}
{{- if eq .Values.certificates.source "cert-manager" -}}
berth-admission-cert-manager
{{- else if eq .Values.certificates.source "secret" -}}
{{ .Values.certificates.secretName }}
{{- end -}}
{{- end -}}

{{/* Takes a name. Looking up a kind that the cluster lacks is an error, so the CRD comes first. */}}
{{- define "berth.planExists" -}}
{{- if lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "plans.berth.mcp" -}}
{{- if lookup "berth.mcp/v1" "Plan" "" . }}true{{ end -}}
{{- end -}}
{{- end -}}
