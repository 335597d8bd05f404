//! Names that other engines know. One that is not supported here is no misspelling.

/// From Suricata 8's `--list-keywords`, with their other spellings.
const SURICATA_KEYWORDS: &str = "\
    absent app-layer-event app-layer-state asn1 bypass cip_service config dce_iface dce_opnum \
    dce_stub_data dcerpc.iface dcerpc.opnum dcerpc.stub_data decode-event dhcp.leasetime \
    dhcp.rebinding_time dhcp.renewal_time dnp3.data dnp3.func dnp3.ind dnp3.obj dnp3_data \
    dnp3_func dnp3_ind dnp3_obj dns.additionals.rrname dns.answer.name dns.answers.rrname \
    dns.authorities.rrname dns.queries.rrname dns.query.name dns.rcode dns.response.rrname \
    dns.rrtype domain email.cc email.date email.from email.message_id email.received email.subject \
    email.to email.url email.x_mailer engine-event enip.capabilities enip.cip_attribute \
    enip.cip_class enip.cip_extendedstatus enip.cip_instance enip.cip_status enip.device_type \
    enip.identity_status enip.product_code enip.product_name enip.protocol_version enip.revision \
    enip.serial enip.service_name enip.state enip.status enip.vendor_id enip_command entropy \
    file.magic filemagic filesize filestore flow.age flow.bytes flow.bytes_toclient \
    flow.bytes_toserver flow.elephant flow.pkts flow.pkts_toclient flow.pkts_toserver flowvar \
    frame from_base64 ftp.command ftp.command_data ftp.completion_code ftp.dynamic_port ftp.mode \
    ftp.reply ftp.reply_received ftpbounce ftpdata_command geoip gunzip http.uri.normalized \
    http2.errorcode http2.frametype http2.header_name http2.priority http2.settings \
    http2.size_update http2.window icmpv4-csum icmpv6-csum ike.chosen_sa_attribute ike.exchtype \
    ike.init_spi ike.key_exchange_payload ike.key_exchange_payload_length ike.nonce_payload \
    ike.nonce_payload_length ike.resp_spi ike.vendor ipv4-csum ja4.hash ja4_hash krb5.cname \
    krb5.sname krb5.ticket_encryption krb5_cname krb5_err_code krb5_msg_type krb5_sname l3_proto \
    ldap.request.attribute_type ldap.request.dn ldap.request.operation \
    ldap.responses.attribute_type ldap.responses.count ldap.responses.dn ldap.responses.message \
    ldap.responses.operation ldap.responses.result_code lua luaxform mdns.additionals.rrname \
    mdns.answers.rrname mdns.authorities.rrname mdns.queries.rrname mdns.response.rrname modbus \
    mqtt.connack.session_present mqtt.connect.clientid mqtt.connect.flags mqtt.connect.password \
    mqtt.connect.protocol_string mqtt.connect.username mqtt.connect.willmessage \
    mqtt.connect.willtopic mqtt.flags mqtt.protocol_version mqtt.publish.message \
    mqtt.publish.topic mqtt.qos mqtt.reason_code mqtt.subscribe.topic mqtt.type \
    mqtt.unsubscribe.topic nfq_set_mark nfs.version nfs_procedure nfs_version ntp.mode \
    ntp.reference_id ntp.stratum ntp.version pgsql.query pktvar quic.cyu.hash quic.cyu.string \
    quic.sni quic.ua quic.version replace rfb.name rfb.secresult rfb.sectype rpc sdp.attribute \
    sdp.bandwidth sdp.connection_data sdp.email sdp.encryption_key sdp.media.connection_data \
    sdp.media.encryption_key sdp.media.media sdp.media.media_info sdp.origin sdp.phone_number \
    sdp.repeat_time sdp.session_info sdp.session_name sdp.time sdp.timezone sdp.uri \
    sip.content_length sip.content_type sip.from sip.method sip.protocol sip.request_line \
    sip.response_line sip.stat_code sip.stat_msg sip.to sip.uri sip.user_agent sip.via \
    smb.named_pipe smb.ntlmssp_domain smb.ntlmssp_user smb.share smb.version smtp.helo \
    smtp.mail_from smtp.rcpt_to snmp.community snmp.pdu_type snmp.trap_type snmp.usm snmp.version \
    ssh.hassh ssh.hassh.server ssh.hassh.server.string ssh.hassh.string ssh.protoversion \
    ssh.softwareversion stream-event tcp.session tcp.wscale tcpv4-csum tcpv6-csum template2 tld \
    tls.alpn tls.cert_chain_len tls.store tls.subjectaltname tls_cert_expired tls_cert_notafter \
    tls_cert_notbefore tls_cert_valid tls_store udpv4-csum udpv6-csum vlan.id vlan.layers \
    websocket.flags websocket.mask websocket.opcode websocket.payload zlib_deflate";

const SNORT_KEYWORDS: &str = "\
    activated_by activates appids ber_data ber_skip cip_attribute cip_class cip_instance cip_req \
    cip_rsp cip_status cvs dce_iface dce_opnum dce_stub_data dnp3_data enip_req enip_rsp file_meta \
    file_type gtp_info gtp_type gtp_version hash http_encode http_num_headers http_param \
    http_raw_body http_raw_trailer http_trailer http_true_ip js_data length logto md5 modbus_data \
    modbus_func modbus_unit protected_content react regex resp sd_pattern session sha256 sha512 \
    sip_body sip_header sip_method sip_stat_code so soid stream_reassemble vba_data";

const PROTOCOLS: &str = "\
    arp bittorrent-dht dcerpc dhcp dnp3 doh2 enip ether file ftp-data http2 ike imap krb5 ldap \
    mdns modbus mqtt nfs ntp pgsql pop3 quic rdp rfb sip snmp telnet websocket";

/// Some of them may be supported.
pub fn names() -> impl Iterator<Item = &'static str> {
    [SURICATA_KEYWORDS, SNORT_KEYWORDS, PROTOCOLS].into_iter().flat_map(|all| all.split(' '))
}
