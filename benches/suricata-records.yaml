# Goes on at the end of suricata.yaml, for the records that Sanitizer writes with `--eve-types all`.
        - flow
        - http: {extended: yes}
        - dns
        - tls: {extended: yes}
        - ssh
        - files: {force-hash: [md5, sha1, sha256]}
        - anomaly
      community-id: true
