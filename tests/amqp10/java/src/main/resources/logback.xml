<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%level %logger{0}: %message%n%exception{5}</pattern></encoder>
  </appender>
  <root><appender-ref ref="stderr"/></root>
</configuration>
