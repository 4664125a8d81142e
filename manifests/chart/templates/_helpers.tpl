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

{{/*
A scheduler must match the API server. A vendor's suffix, as in v1.31.4-eks-2d5f260, is no tag of it.
Nor is 1.34, which is how Argo CD gives the version, so that becomes v1.34.0.
*/}}
{{- define "berth.schedulerImage" -}}
{{- $version := semver (regexFind "[0-9]+[.][0-9]+([.][0-9]+)?" .Capabilities.KubeVersion.Version) -}}
{{- $tag := printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch -}}
{{ include "berth.reference" (dict "image" .Values.scheduler.image "tag" $tag) }}
{{- end -}}

{{/*
The version that the scheduler must emulate, if any. Helm is not told that an API server emulates one, but it can
see that the server lacks an API without which a scheduler of its own version never starts. Only a Helm that
is connected to the cluster knows its APIs, and only for such a Helm does `lookup` find anything.
*/}}
{{- define "berth.emulatedVersion" -}}
{{- $minor := regexFind "[0-9]+" .Capabilities.KubeVersion.Minor -}}
{{- $needed := get (dict "34" "resource.k8s.io/v1" "37" "resource.k8s.io/v1/DeviceTaintRule") $minor -}}
{{- if .Values.scheduler.emulatedVersion -}}
{{ .Values.scheduler.emulatedVersion }}
{{- else if and $needed (not (.Capabilities.APIVersions.Has $needed)) (lookup "v1" "Namespace" "" "kube-system") -}}
1.{{ sub $minor 1 }}
{{- end -}}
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
