{{- if gt (len .Release.Namespace) 54 }}
{{- fail "the name of Berth's namespace can have at most 54 characters" }}
{{- end }}
{{- with dig "metadata" "labels" "berth.mcp/account" "" (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- fail (printf "%s belongs to the account %s, whose tenant could then change Berth. Choose another namespace" $.Release.Namespace .) }}
{{- end }}
