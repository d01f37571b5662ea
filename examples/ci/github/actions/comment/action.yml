# `gh pr comment --edit-last` would overwrite another workflow's comment, since all have the same author.
name: Comment
description: Keeps one comment on the pull request for each subject.
inputs:
  subject:
    description: What the comment is about. A later one on the same subject replaces it.
    required: true
  file:
    description: The file that holds its text.
    required: true
runs:
  using: composite
  steps:
    - shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        NUMBER: ${{ github.event.number }}
        MARK: "<!-- invoke-pulumi: ${{ inputs.subject }} -->"
        FILE: ${{ inputs.file }}
      run: |
        issues="repos/$GITHUB_REPOSITORY/issues"
        ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
        id=$(gh api "$issues/$NUMBER/comments" --paginate --jq "$ours" | tail -n 1)
        if [ -n "$id" ]; then
          request=("$issues/comments/$id" --method PATCH)
        else
          request=("$issues/$NUMBER/comments" --method POST)
        fi
        { echo "$MARK"; cat "$FILE"; } | gh api "${request[@]}" --field body=@- --silent
